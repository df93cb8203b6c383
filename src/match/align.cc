#include "match/align.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "match/alignment.h"
#include "match/by_name.h"
#include "match/op_type.h"

namespace opdiff {
namespace {

template <typename Predicate>
std::vector<uint32_t> Select(const Run& run, Predicate wanted) {
  std::vector<uint32_t> indices;
  for (uint32_t index = 0; index < run.ops.size(); ++index) {
    if (wanted(run.ops[index])) indices.push_back(index);
  }
  return indices;
}

bool IsForwardModule(const Operator& op) { return op.kind == OpKind::kModule && op.phase == Phase::kForward; }

bool PairsByName(const Run& target, const Run& golden) { return target.saved_by_hand || golden.saved_by_hand; }

// Most pairs of runs hold the same records in the same order.
bool SameRecords(const Run& target, const Run& golden) {
  return std::equal(target.ops.begin(), target.ops.end(), golden.ops.begin(), golden.ops.end(),
                    [](const Operator& a, const Operator& b) { return a.name == b.name; });
}

// Names mislead where a layer was inserted and the later ones renumbered, or where a module is called once more. So
// they count only if nearly all modules of one run are in the other, and the module is called equally often.
void PairModulesByName(OpList target, OpList golden, Alignment& alignment) {
  struct Calls {
    std::vector<uint32_t> target;
    std::vector<uint32_t> golden;
  };
  std::unordered_map<std::string_view, Calls> by_stem;
  for (const uint32_t index : target) by_stem[alignment.target.ops[index].stem].target.push_back(index);
  for (const uint32_t index : golden) by_stem[alignment.golden.ops[index].stem].golden.push_back(index);
  size_t target_only = 0;
  size_t golden_only = 0;
  for (const auto& [stem, calls] : by_stem) {
    target_only += calls.golden.empty() ? 1 : 0;
    golden_only += calls.target.empty() ? 1 : 0;
  }
  if (20 * std::min(target_only, golden_only) > by_stem.size()) return;
  for (const auto& [stem, calls] : by_stem) {
    if (calls.target.size() != calls.golden.size()) continue;
    for (size_t i = 0; i < calls.target.size(); ++i)
      alignment.Pair(calls.target[i], calls.golden[i], PairReason::kOrder);
  }
}

// The forward operators directly inside one pair of modules.
struct Scope {
  std::vector<uint32_t> target;
  std::vector<uint32_t> golden;
};

// By the target's module; kNoIndex is the top. What lies in an unpaired module belongs to the next paired one above.
std::map<uint32_t, Scope> Scopes(const Alignment& alignment) {
  const bool both_have_trees = HasModuleTree(alignment.target) && HasModuleTree(alignment.golden);
  std::map<uint32_t, Scope> scopes;
  for (uint32_t index = 0; index < alignment.target.ops.size(); ++index) {
    if (alignment.target.ops[index].phase != Phase::kForward) continue;
    uint32_t above = both_have_trees ? alignment.target.ops[index].parent : kNoIndex;
    while (above != kNoIndex && alignment.TargetFree(above)) above = alignment.target.ops[above].parent;
    scopes[above].target.push_back(index);
  }
  for (uint32_t index = 0; index < alignment.golden.ops.size(); ++index) {
    if (alignment.golden.ops[index].phase != Phase::kForward) continue;
    uint32_t above = both_have_trees ? alignment.golden.ops[index].parent : kNoIndex;
    while (above != kNoIndex && alignment.GoldenFree(above)) above = alignment.golden.ops[above].parent;
    scopes[above == kNoIndex ? kNoIndex : alignment.target_of[above]].golden.push_back(index);
  }
  return scopes;
}

void PairForward(Alignment& alignment) {
  const std::vector<uint32_t> target_modules = Select(alignment.target, IsForwardModule);
  const std::vector<uint32_t> golden_modules = Select(alignment.golden, IsForwardModule);
  PairModulesByName(target_modules, golden_modules, alignment);
  PairInOrder(target_modules, golden_modules, alignment);
  PairMoved(target_modules, golden_modules, alignment);
  for (const auto& [module, scope] : Scopes(alignment)) {
    PairInOrder(scope.target, scope.golden, alignment);
    PairMoved(scope.target, scope.golden, alignment);
    PairFused(scope.target, scope.golden, alignment);
  }
}

// A backward record follows its forward record. Those left over belong to calls that were recomputed or not dumped.
void PairBackward(Phase phase, const std::vector<uint32_t>& target_forward, const std::vector<uint32_t>& golden_forward,
                  Alignment& alignment) {
  const auto in_phase = [&](const Operator& op) { return op.phase == phase; };
  std::vector<uint32_t> target = Select(alignment.target, in_phase);
  std::vector<uint32_t> golden = Select(alignment.golden, in_phase);
  std::multimap<uint32_t, uint32_t> golden_by_forward;
  for (const uint32_t index : golden) {
    if (golden_forward[index] != kNoIndex) golden_by_forward.emplace(golden_forward[index], index);
  }
  for (const uint32_t index : target) {
    if (target_forward[index] == kNoIndex) continue;
    const Partner forward = alignment.partners[target_forward[index]];
    const auto found = golden_by_forward.lower_bound(forward.golden);
    if (found == golden_by_forward.end() || found->first != forward.golden || forward.reason >= PairReason::kFused)
      continue;
    alignment.Pair(index, found->second, PairReason::kForward);
    golden_by_forward.erase(found);
  }
  PairInOrder(target, golden, alignment);
}

bool OperandsSwapped(const Operator& target, const Operator& golden) {
  const Value* operands[] = {target.Find(Role::kInput, "0"), target.Find(Role::kInput, "1"),
                             golden.Find(Role::kInput, "0"), golden.Find(Role::kInput, "1")};
  if (std::any_of(std::begin(operands), std::end(operands),
                  [](const Value* value) { return value == nullptr || !value->IsTensor(); }))
    return false;
  const auto distance = [&](size_t a, size_t b) {
    return operands[a]->elements() != operands[b]->elements()
               ? 1
               : FingerprintOf(operands[a]).DistanceTo(FingerprintOf(operands[b]));
  };
  const float straight = distance(0, 2) + distance(1, 3);
  return straight > 1e-3F && 3 * (distance(0, 3) + distance(1, 2)) < straight;
}

void FindSwappedOperands(Alignment& alignment) {
  bool any = false;
  for (size_t index = 0; index < alignment.partners.size(); ++index) {
    Partner& partner = alignment.partners[index];
    const Operator& op = alignment.target.ops[index];
    if (partner.golden == kNoIndex || partner.reason >= PairReason::kFused || op.kind != OpKind::kCall ||
        op.phase != Phase::kForward)
      continue;
    const std::string_view type = op.traits->type;
    partner.swapped = (type == "add" || type == "mul") && OperandsSwapped(op, alignment.golden.ops[partner.golden]);
    any = any || partner.swapped;
  }
  const std::vector<uint32_t> forward = any ? ForwardRecords(alignment.target) : std::vector<uint32_t>();
  for (size_t index = 0; index < forward.size(); ++index) {
    if (forward[index] != kNoIndex && !alignment.TargetFree(static_cast<uint32_t>(index)))
      alignment.partners[index].swapped = alignment.partners[forward[index]].swapped;
  }
}

}  // namespace

Pairing Align(const Run& target, const Run& golden, std::span<const Partner> hints) {
  if (PairsByName(target, golden) && hints.empty()) return PairSavedTensors(target, golden);
  return PairValues(target, golden, AlignOperators(target, golden, hints));
}

std::vector<Partner> AlignOperators(const Run& target, const Run& golden, std::span<const Partner> hints) {
  Alignment alignment(target, golden);
  for (uint32_t index = 0; index < hints.size(); ++index) {
    if (hints[index].golden != kNoIndex) alignment.Pair(index, hints[index].golden, PairReason::kMapping);
  }
  if (PairsByName(target, golden)) {
    for (const OpPair& op : PairSavedTensors(target, golden).ops) {
      if (op.Paired())
        alignment.Pair(static_cast<uint32_t>(op.target - target.ops.data()),
                       static_cast<uint32_t>(op.golden - golden.ops.data()), op.reason);
    }
  } else if (SameRecords(target, golden)) {
    for (uint32_t index = 0; index < target.ops.size(); ++index) alignment.Pair(index, index, PairReason::kName);
    const std::vector<uint32_t> calls = Select(target, [](const Operator& op) { return op.kind == OpKind::kCall; });
    PairMoved(calls, calls, alignment);
  } else {
    PairForward(alignment);
    const std::vector<uint32_t> target_forward = ForwardRecords(target);
    const std::vector<uint32_t> golden_forward = ForwardRecords(golden);
    PairBackward(Phase::kBackward, target_forward, golden_forward, alignment);
    PairBackward(Phase::kParameterGradient, target_forward, golden_forward, alignment);
  }
  FindSwappedOperands(alignment);
  return std::move(alignment.partners);
}

}  // namespace opdiff
