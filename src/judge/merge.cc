#include "judge/merge.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <unordered_map>

#include "base/format.h"
#include "base/text.h"
#include "judge/limits.h"
#include "judge/ranks/across.h"
#include "run/operators.h"

namespace opdiff {
namespace {

// All matrix products run on one unit, and share its precision.
bool IsProduct(const Finding& finding) {
  return LookUpTraits(PlainType(finding.op_type), Namespace::kFunctions).Has(Trait::kMatrixProduct);
}

bool IsComputation(const Finding& finding) {
  return finding.cause == Cause::kKernel || finding.cause == Cause::kUndumpedCode;
}

// One optimizer steps all weights, and one break in the graph leaves many without a gradient.
std::string_view TrainingKey(const Finding& finding) {
  if (finding.symptom == Symptom::kNoGradient || finding.symptom == Symptom::kExtraGradient) return "gradient";
  return finding.cause == Cause::kWeight && finding.run.step > 0 ? "step" : "";
}

// Findings with equal keys may be one fault.
std::string Key(const Finding& finding) {
  if (!TrainingKey(finding).empty()) return std::string(TrainingKey(finding));
  switch (finding.cause) {
    case Cause::kKernel:
    case Cause::kUndumpedCode:
      return Format("kernel {}", PlainType(finding.op_type));
    case Cause::kArgument:
      return Format("argument {} {} {}", finding.op_type, finding.label,
                    finding.in_graph || finding.differences.empty() ? finding.particulars : finding.differences[0]);
    case Cause::kRandomness:
      return "randomness";
    case Cause::kWeight:
      return "weight";
    case Cause::kInputData:
      return "input";
    case Cause::kReplica:
      return Format("replica {}", finding.tensor);
    default:
      return Format("tensor {}", finding.tensor);
  }
}

double OwnError(const Finding& finding) { return finding.replay ? finding.replay->error : finding.error; }

bool LookUnlike(const Finding& a, const Finding& b) {
  return a.pattern != Pattern::kOther && b.pattern != Pattern::kOther && a.pattern != b.pattern;
}

// One fault looks somewhat different on each rank's data. Two ranks that fail in plainly other ways have two.
bool Clash(const Finding& a, const Finding& b) {
  return a.run.rank != b.run.rank && (LookUnlike(a, b) || OwnError(a) > limits::kGrossGrowth * OwnError(b) ||
                                      OwnError(b) > limits::kGrossGrowth * OwnError(a));
}

// What the findings with one key have in common.
struct Group {
  // These are the first findings on each tensor. They last only until findings are merged.
  std::unordered_map<std::string_view, const Finding*> tensors;
  std::set<std::optional<int64_t>> clashing;  // Ranks that fail unlike the first at one of those.
  std::set<std::optional<int64_t>> ranks;     // Of those first ones.
  std::set<Pattern> patterns;
  double least_error = std::numeric_limits<double>::infinity();
  double largest_error = 0;

  void Add(const Finding& finding) {
    const auto [first, is_new] = tensors.try_emplace(finding.tensor, &finding);
    if (is_new) ranks.insert(finding.run.rank);
    if (!is_new && !(Clash(*first->second, finding) && clashing.insert(finding.run.rank).second)) return;
    patterns.insert(finding.pattern);
    least_error = std::fmin(least_error, OwnError(finding));
    largest_error = std::fmax(largest_error, OwnError(finding));
  }

  // Two failures of one kind of operator are one fault only if they look alike and share a rank. Of more, some must
  // look alike.
  bool Recurs() const {
    const size_t failures = tensors.size() + clashing.size();
    if (failures >= limits::kRecurring) return patterns.size() < failures;
    return ranks.size() == 1 && patterns.size() == 1 && !(largest_error > limits::kOneOperator * least_error);
  }
};

// Findings with equal results are one fault.
std::string FaultOf(const Finding& finding, const Group& group) {
  std::string key = Key(finding);
  if (!TrainingKey(finding).empty()) return key;
  if (finding.cause == Cause::kWeight) return group.tensors.size() < limits::kManyWeights ? key + finding.tensor : key;
  if (!IsComputation(finding)) return key;
  const bool imprecise =
      finding.pattern == Pattern::kPrecision || (group.Recurs() && group.patterns.contains(Pattern::kPrecision));
  if (imprecise && IsProduct(finding)) return "imprecise products";
  if (group.Recurs()) return key;
  return Format("{}{} {}", key, finding.op,
                group.clashing.contains(finding.run.rank) ? finding.run.rank.value_or(0) : -1);
}

// The same code runs in every layer, so what goes wrong at one line of one kind of module has one cause. It is empty
// unless the module lies in a numbered block: the numbers of a Sequential's own children tell unlike layers apart.
std::string SiteOf(const Finding& finding) {
  const std::string path = finding.module_path.value_or("");
  const std::string module = WithoutNumbers(path);
  const bool in_block = Contains(module, "*.") || (module != path && finding.module.empty());
  if (!in_block || finding.cause == Cause::kReplica || finding.cause == Cause::kTolerance || !finding.shards.empty())
    return "";
  return Format("{} {} {} {} {} {}", finding.run.rank.value_or(0), static_cast<int>(finding.cause), module,
                finding.op_type, finding.label, finding.call_site ? finding.call_site->text : "");
}

void Absorb(const Finding& again, Finding& first) {
  first.places.push_back({again.run, again.op, again.tensor});
  first.places.insert(first.places.end(), again.places.begin(), again.places.end());
  for (const Spread& spread : again.others.spread) AddSpread(spread, first.others.spread);
}

// A node that fails on several samples has one fault, however it looks on each.
std::vector<Finding> MergeSamples(std::vector<Finding> findings) {
  if (std::ranges::all_of(findings, [](const Finding& finding) { return finding.run.inputs.empty(); })) return findings;
  std::vector<Finding> merged;
  std::map<std::string, size_t> by_node;
  for (Finding& finding : findings) {
    const bool of_sample = !finding.run.inputs.empty();
    const size_t first = of_sample ? by_node.try_emplace(finding.op, merged.size()).first->second : merged.size();
    if (first < merged.size() && merged[first].run.inputs != finding.run.inputs) {
      Absorb(finding, merged[first]);
    } else {
      merged.push_back(std::move(finding));
    }
  }
  return merged;
}

// A rank that makes the fault itself is not one that it spreads to.
void TidySpread(Finding& finding) {
  const std::vector<int64_t> own = RanksOf(finding);
  for (Spread& spread : finding.others.spread) {
    SortRanks(spread.ranks);
    std::erase_if(spread.ranks, [&](int64_t rank) { return std::ranges::binary_search(own, rank); });
  }
  std::erase_if(finding.others.spread, [](const Spread& spread) { return spread.ranks.empty(); });
}

}  // namespace

std::vector<Finding> MergeFindings(std::vector<Finding> findings) {
  findings = MergeSamples(std::move(findings));
  std::map<std::string, Group> groups;
  for (const Finding& finding : findings) groups[Key(finding)].Add(finding);
  std::vector<Finding> merged;
  std::map<std::string, size_t> by_fault;
  // The gradients of a module's input and weights come from one kernel.
  std::map<std::pair<std::optional<int64_t>, std::string>, size_t> by_module;
  std::map<std::string, size_t> by_site;
  for (Finding& finding : findings) {
    const bool of_module = IsComputation(finding) && !finding.module.empty();
    const auto sibling = of_module ? by_module.find({finding.run.rank, finding.module}) : by_module.end();
    const std::string site = SiteOf(finding);
    const auto twin = site.empty() ? by_site.end() : by_site.find(site);
    const size_t first =
        sibling != by_module.end() ? sibling->second
        : twin != by_site.end() && !LookUnlike(merged[twin->second], finding)
            ? twin->second
            : by_fault.try_emplace(FaultOf(finding, groups[Key(finding)]), merged.size()).first->second;
    if (of_module) by_module.try_emplace({finding.run.rank, finding.module}, first);
    by_site.try_emplace(site, first);
    if (first == merged.size()) {
      merged.push_back(std::move(finding));
    } else {
      Absorb(finding, merged[first]);
    }
  }
  for (Finding& finding : merged) TidySpread(finding);
  return merged;
}

}  // namespace opdiff
