#include "parts/ray.h"

#include <algorithm>

#include "base/format.h"
#include "base/python.h"
#include "base/temporaries.h"
#include "parts/division.h"
#include "parts/part_file.h"
#include "parts/saved.h"

namespace opdiff {
namespace {

constexpr std::string_view kLauncher =
#include "embedded/parts/ray_launcher.py.inc"
    ;

// Each part lists all runs to plan, so more would cost more than they save.
constexpr size_t kMostUsualParts = 256;

// Ray, and the tasks on it. It ends with this object, or with the program.
class Launcher {
 public:
  explicit Launcher(const RayOptions& options) : helper_(kLauncher, "--ray", "'opdiff[ray]'") {
    helper_.Call({"connect", options.address, scratch_.path()});
  }

  void Submit(const RayOptions& options, const std::vector<PartNumber>& numbers, const Path& folder) {
    std::error_code ignored;
    std::vector<std::string> command = {"prepare", std::filesystem::read_symlink("/proc/self/exe", ignored),
                                        std::to_string(numbers.size()), std::to_string(options.threads)};
    command.insert(command.end(), options.arguments.begin(), options.arguments.end());
    helper_.Call(command);
    for (const PartNumber number : numbers) helper_.Call({"submit", number.ToString(), folder / number.FileName()});
  }

  // The number of the next part to end, and why it failed, if it did.
  std::pair<PartNumber, std::string> Wait() {
    const std::vector<std::string> reply = helper_.Call({"wait"});
    return {PartNumber::Parse(reply.at(0)), reply.at(1)};
  }

  void Stop() { helper_.Call({"stop"}); }

 private:
  ScratchFolder scratch_;  // Ray keeps its logs and sockets here.
  PythonHelper helper_;
};

// Workers that all see another copy of the dumps agree with each other, so the merge would notice nothing.
std::string WhyUnfit(const Path& path, const Job& job) {
  try {
    if (Encode(PartReader(path).head().job) == Encode(job)) return "";
  } catch (const Error& error) {
    return error.what();
  }
  return "its worker saw other dumps or files than this machine does, or runs another release; give all the same";
}

}  // namespace

RayOutcome MeasureOnRay(const Division& division, const RayOptions& options, const Path& folder,
                        const std::function<void(size_t, size_t)>& report) {
  const auto count =
      options.parts > 0 ? options.parts : static_cast<uint32_t>(std::min(division.rank_count(), kMostUsualParts));
  std::vector<PartNumber> waiting;
  for (PartNumber number{0, count}; number.index < count; ++number.index) {
    if (KeepIfFinished(folder / number.FileName(), division.HeadOf(number)) != Earlier::kFinished)
      waiting.push_back(number);
  }
  const Job job = division.HeadOf({0, count}).job;
  std::vector<std::string> failures(count);
  if (!waiting.empty()) {
    Launcher launcher(options);
    launcher.Submit(options, waiting, folder);
    for (size_t done = count - waiting.size(); report(done, count), done < count; ++done) {
      const auto [number, failure] = launcher.Wait();
      failures.at(number.index) = failure.empty() ? WhyUnfit(folder / number.FileName(), job) : failure;
    }
    launcher.Stop();
  }
  RayOutcome outcome;
  for (PartNumber number{0, count}; number.index < count; ++number.index) {
    const std::string& failure = failures[number.index];
    if (failure.empty()) outcome.parts.push_back(folder / number.FileName());
    if (!failure.empty()) outcome.gaps.push_back(Format("part {} failed on Ray: {}", number.ToString(), failure));
  }
  if (outcome.parts.empty()) Fail("{}{}", outcome.gaps[0], count > 1 ? " (and so did all the others)" : "");
  return outcome;
}

}  // namespace opdiff
