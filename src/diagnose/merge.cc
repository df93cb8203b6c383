#include "diagnose/merge.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"
#include "match/op_type.h"

namespace opdiff {
namespace {

// So many failures of one kind of operator are no coincidence, however they look.
constexpr size_t kRecurring = 3;
// So many wrong weights are one wrong checkpoint.
constexpr size_t kManyWeights = 8;

// All matrix products run on one unit, and share its precision.
std::string Family(const Finding& finding) {
  std::string type = PlainType(finding.op_type);
  const bool product = type.ends_with("linear") || type.starts_with("conv") || type.ends_with("mm") || type == "matmul";
  return product ? "product" : type;
}

// Findings with equal keys may be one fault.
std::string Key(const Finding& finding) {
  switch (finding.cause) {
    case Cause::kKernel:
    case Cause::kUndumpedCode:
      return Format("kernel {}", PlainType(finding.op_type));
    case Cause::kArgument:
      return Format("argument {} {} {}", finding.op_type, finding.label, finding.particulars);
    case Cause::kRandomness:
      return "randomness";
    case Cause::kWeight:
      return "weight";
    case Cause::kInputData:
      return "input";
    default:
      return Format("tensor {}", finding.tensor);
  }
}

// A fault on one rank reaches the others through their next collective, which then only seems to be at fault.
void DropWhatOtherRanksExplain(std::vector<Finding>& findings) {
  std::map<std::optional<int64_t>, std::set<std::optional<int64_t>>> guilty_ranks;
  for (const Finding& finding : findings) {
    if (!finding.communicates) guilty_ranks[finding.run.step].insert(finding.run.rank);
  }
  std::erase_if(findings, [&](const Finding& finding) {
    const auto& ranks = guilty_ranks[finding.run.step];
    return finding.communicates && ranks.size() > ranks.count(finding.run.rank);
  });
}

std::string Place(const Finding& finding, const Finding& first) {
  const std::string& name = finding.cause == Cause::kWeight ? finding.tensor : finding.op;
  const bool same_run = finding.run.step == first.run.step && finding.run.rank == first.run.rank;
  return same_run ? name : Format("{} ({})", name, finding.run.ToString());
}

}  // namespace

std::vector<Finding> MergeFindings(std::vector<Finding> findings) {
  DropWhatOtherRanksExplain(findings);
  std::map<std::string, std::set<std::string>> tensors;
  std::set<std::string> imprecise;
  for (const Finding& finding : findings) {
    tensors[Key(finding)].insert(finding.tensor);
    if (finding.pattern == Pattern::kPrecision && Family(finding) == "product") imprecise.insert(Key(finding));
  }
  std::vector<Finding> merged;
  std::map<std::string, size_t> first_with;
  for (Finding& finding : findings) {
    std::string key = Key(finding);
    const size_t count = tensors[key].size();
    if (finding.cause == Cause::kWeight && count < kManyWeights) {
      key += finding.tensor;
    } else if (key.starts_with("kernel") && imprecise.contains(key) &&
               (finding.pattern == Pattern::kPrecision || count >= kRecurring)) {
      key = "imprecise products";
    } else if (key.starts_with("kernel") && count < kRecurring) {
      key += static_cast<char>('0' + static_cast<int>(finding.pattern));
    }
    const auto [first, is_new] = first_with.try_emplace(key, merged.size());
    if (is_new) {
      merged.push_back(std::move(finding));
    } else {
      merged[first->second].places.push_back(Place(finding, merged[first->second]));
    }
  }
  return merged;
}

}  // namespace opdiff
