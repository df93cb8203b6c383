#include "diagnose/merge.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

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

// A fault on one rank reaches the others through their next collective, which may not be dumped. So a finding that
// rests on the golden alone is dropped if another rank went wrong earlier in the step.
void DropWhatOtherRanksExplain(std::vector<Finding>& findings) {
  const bool one_rank = std::all_of(findings.begin(), findings.end(),
                                    [&](const Finding& finding) { return finding.run.rank == findings[0].run.rank; });
  if (one_rank) return;
  std::stable_sort(findings.begin(), findings.end(), [](const Finding& a, const Finding& b) {
    return std::tie(a.run.step, a.pair) < std::tie(b.run.step, b.pair);
  });
  std::map<std::optional<int64_t>, Finding> first_in_step;
  for (const Finding& finding : findings) {
    if (!finding.communicates) first_in_step.try_emplace(finding.run.step, finding);
  }
  std::erase_if(findings, [&](const Finding& finding) {
    const auto first = first_in_step.find(finding.run.step);
    const bool may_hide_one =
        finding.cause == Cause::kUndumpedCode || (finding.cause == Cause::kKernel && !finding.module.empty());
    const bool own_evidence = finding.replay || !(may_hide_one || finding.communicates);
    if (own_evidence || first == first_in_step.end() || first->second.run.rank == finding.run.rank) return false;
    return finding.communicates || first->second.pair < finding.pair;
  });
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
    // The gradients of a module's input and of its weights come from one kernel.
    const std::string own_records = key.starts_with("kernel") ? "records of " + finding.module : "";
    const auto sibling = first_with.find(own_records);
    const auto [first, is_new] =
        sibling != first_with.end() ? std::pair(sibling, false) : first_with.try_emplace(key, merged.size());
    if (!own_records.empty() && !finding.module.empty()) first_with.try_emplace(own_records, first->second);
    if (is_new) {
      merged.push_back(std::move(finding));
    } else {
      merged[first->second].places.push_back({finding.run, finding.op, finding.tensor});
    }
  }
  return merged;
}

}  // namespace opdiff
