#include "models/model_pair.h"

#include <algorithm>
#include <cmath>
#include "base/format.h"
#include "base/text.h"
#include "tensor/blocks.h"

namespace opdiff {

void ModelPair::NoteGoldenOutput(const std::string& name, const Tensor& output) {
  const auto has_finite = [](uint64_t, const std::vector<double>& numbers) {
    return std::ranges::any_of(numbers, [](double number) { return std::isfinite(number); });
  };
  bool& filled = filled_[name];
  filled = filled || (IsFloat(output.dtype()) ? AnyBlock<double>(output, has_finite) : output.elements() > 0);
}

std::vector<std::string> ModelPair::WithBlankOutputs(std::vector<std::string> messages, bool if_all) const {
  std::vector<std::string> names;
  for (const auto& [name, filled] : filled_) {
    if (!filled) names.push_back(name);
  }
  if (names.empty() || if_all != (names.size() == filled_.size())) return messages;
  messages.push_back(Format(
      "{}: these inputs leave no finite number in {}, so no fault can show there; give real inputs with --input-data",
      golden_path_.native(), Listed(names)));
  return messages;
}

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
