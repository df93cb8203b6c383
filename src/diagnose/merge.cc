#include "diagnose/merge.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "base/format.h"
#include "match/op_type.h"

namespace opdiff {
namespace {

// So many failures of one kind of operator are no coincidence.
constexpr size_t kRecurring = 3;
// So many wrong weights are one wrong checkpoint.
constexpr size_t kManyWeights = 8;

// All matrix products run on one unit, and share its precision.
bool IsProduct(const Finding& finding) {
  const std::string type = PlainType(finding.op_type);
  return type.ends_with("linear") || type.starts_with("conv") || type.ends_with("mm") || type == "matmul";
}

bool IsComputation(const Finding& finding) {
  return finding.cause == Cause::kKernel || finding.cause == Cause::kUndumpedCode;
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

// What the findings with one key have in common.
struct Group {
  std::set<std::string> tensors;
  std::set<Pattern> patterns;
  double least_error = std::numeric_limits<double>::infinity();
  double largest_error = 0;

  void Add(const Finding& finding) {
    if (!tensors.insert(finding.tensor).second) return;
    patterns.insert(finding.pattern);
    const double error = finding.replay ? finding.replay->error : finding.error;
    least_error = std::fmin(least_error, error);
    largest_error = std::fmax(largest_error, error);
  }

  // Two failures of one kind of operator are one fault only if they look alike. Of more, some must.
  bool Recurs() const {
    if (tensors.size() >= kRecurring) return patterns.size() < tensors.size();
    return patterns.size() == 1 && !(largest_error > 3 * least_error);
  }
};

// Findings with equal results are one fault.
std::string FaultOf(const Finding& finding, const Group& group) {
  std::string key = Key(finding);
  if (finding.cause == Cause::kWeight) return group.tensors.size() < kManyWeights ? key + finding.tensor : key;
  if (!IsComputation(finding)) return key;
  const bool imprecise =
      finding.pattern == Pattern::kPrecision || (group.Recurs() && group.patterns.contains(Pattern::kPrecision));
  if (imprecise && IsProduct(finding)) return "imprecise products";
  return group.Recurs() ? key : key + finding.op;
}

}  // namespace

std::vector<Finding> MergeFindings(std::vector<Finding> findings) {
  std::map<std::string, Group> groups;
  for (const Finding& finding : findings) groups[Key(finding)].Add(finding);
  std::vector<Finding> merged;
  std::map<std::string, size_t> by_fault;
  std::map<std::string, size_t> by_module;  // The gradients of a module's input and weights come from one kernel.
  for (Finding& finding : findings) {
    const bool of_module = IsComputation(finding) && !finding.module.empty();
    const auto sibling = of_module ? by_module.find(finding.module) : by_module.end();
    const size_t first =
        sibling != by_module.end()
            ? sibling->second
            : by_fault.try_emplace(FaultOf(finding, groups[Key(finding)]), merged.size()).first->second;
    if (of_module) by_module.try_emplace(finding.module, first);
    if (first == merged.size()) {
      merged.push_back(std::move(finding));
    } else {
      merged[first].places.push_back({finding.run, finding.op, finding.tensor});
    }
  }
  return merged;
}

}  // namespace opdiff
