#include "models/sample_loop.h"

#include "base/format.h"

namespace opdiff {

void ForEachSample(const Samples& samples, Progress* progress, const std::function<void(const Sample&)>& run,
                   const std::function<void(const std::string&)>& passed_over) {
  if (progress != nullptr) progress->runs_total = samples.items.size();
  std::vector<std::string> reasons;
  for (const Sample& sample : samples.items) {
    try {
      run(sample);
    } catch (const Rejected& rejected) {
      reasons.emplace_back(rejected.what());
      if (reasons.size() == samples.items.size()) throw Error(reasons[0]);
      passed_over(Format("{} (on {})", rejected.what(), sample.label));
    }
    if (progress != nullptr) ++progress->runs_done;
  }
}

}  // namespace opdiff
