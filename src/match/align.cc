// Each list of operators is aligned in three passes. The first pairs them in order, by their likeness. The second
// re-pairs those that moved, such as k_proj before q_proj. The third pairs a fused call, such as rms_norm, with the
// last of the calls that spell it out on the other side.

#include "match/align.h"

#include <algorithm>
#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "match/by_name.h"
#include "match/keys.h"
#include "match/sequence.h"
#include "run/operators.h"
#include "run/saved.h"

namespace opdiff {
namespace {

// Indices of operators, in their run's order.
using OpList = std::span<const uint32_t>;

// The partners found so far, while two runs are aligned.
struct Alignment {
  Alignment(const Run& target_run, const Run& golden_run);

  bool TargetFree(uint32_t index) const { return partners[index].golden == kNoIndex; }
  bool GoldenFree(uint32_t index) const { return target_of[index] == kNoIndex; }
  bool Hinted(uint32_t target_index) const {
    return target_index != kNoIndex && partners[target_index].reason == PairReason::kMapping;
  }
  // Any former partners of the two become free. It does nothing if a mapping paired either.
  void Pair(uint32_t target_index, uint32_t golden_index, PairReason reason);

  const Run& target;
  const Run& golden;
  std::vector<Features> target_features;
  std::vector<Features> golden_features;
  std::vector<Partner> partners;    // Each target operator has one.
  std::vector<uint32_t> target_of;  // Each golden operator has one.
};

// How far, in operators, one may have moved.
constexpr size_t kMoveReach = 32;

struct InputDistances {
  float input = 1;
  float operand = 1;

  InputDistances() = default;
  // A wrong index is often the right one of a neighbouring call, so indices are no guide.
  InputDistances(const Features& a, const Features& b)
      : input(a.takes_indices ? 0 : a.input.DistanceTo(b.input)), operand(a.operand.DistanceTo(b.operand)) {}

  // A faulty operator has sound inputs, so going by them never takes it from its partner.
  bool ClearlyBetterThan(const InputDistances& other) const {
    const auto far_better = [](float own, float theirs) { return own < 0.03F && theirs > std::max(4 * own, 1e-4F); };
    const auto no_worse = [](float own, float theirs) { return own <= theirs + 0.01F; };
    return (far_better(input, other.input) && no_worse(operand, other.operand)) ||
           (far_better(operand, other.operand) && no_worse(input, other.input));
  }
};

InputDistances Present(const Alignment& alignment, uint32_t target) {
  if (target == kNoIndex || alignment.TargetFree(target)) return {};
  return {alignment.target_features[target], alignment.golden_features[alignment.partners[target].golden]};
}

// The golden operator near `centre` that fits `target` clearly better than the present partner of either.
uint32_t BetterPartner(uint32_t target, OpList golden, size_t centre, const Alignment& alignment) {
  const Features& features = alignment.target_features[target];
  const InputDistances present = Present(alignment, target);
  if (std::max(present.input, present.operand) <= 1e-4F) return kNoIndex;
  // A massive activation gives the tensors of many layers the same statistics, so a call stays in its module.
  const std::string_view module = alignment.target.ops[target].parent_name;
  const bool stays = !module.empty() && !alignment.TargetFree(target) &&
                     alignment.golden.ops[alignment.partners[target].golden].parent_name == module;
  uint32_t best = kNoIndex;
  float best_distance = 1;
  for (size_t at = centre - std::min(centre, kMoveReach); at < std::min(golden.size(), centre + kMoveReach); ++at) {
    const Features& other = alignment.golden_features[golden[at]];
    if (!features.SameForm(other) || (stays && alignment.golden.ops[golden[at]].parent_name != module)) continue;
    const InputDistances offered(features, other);
    const float distance = std::max(offered.input, offered.operand);
    const bool needs_both = alignment.TargetFree(target) || alignment.GoldenFree(golden[at]);
    if (distance < (needs_both ? std::min(best_distance, 0.03F) : best_distance) &&
        offered.ClearlyBetterThan(present) &&
        offered.ClearlyBetterThan(Present(alignment, alignment.target_of[golden[at]]))) {
      best = golden[at];
      best_distance = distance;
    }
  }
  return best;
}

Alignment::Alignment(const Run& target_run, const Run& golden_run)
    : target(target_run),
      golden(golden_run),
      target_features(FeaturesOf(target_run)),
      golden_features(FeaturesOf(golden_run)),
      partners(target_run.ops.size()),
      target_of(golden_run.ops.size(), kNoIndex) {}

void Alignment::Pair(uint32_t target_index, uint32_t golden_index, PairReason reason) {
  if (Hinted(target_index) || Hinted(target_of[golden_index])) return;
  if (!TargetFree(target_index)) target_of[partners[target_index].golden] = kNoIndex;
  if (!GoldenFree(golden_index)) partners[target_of[golden_index]] = {};
  const bool same_name = target.ops[target_index].name == golden.ops[golden_index].name;
  const bool by_name = same_name && reason < PairReason::kFused && reason != PairReason::kMapping;
  partners[target_index] = {golden_index, by_name ? PairReason::kName : reason};
  target_of[golden_index] = target_index;
}

// Pairs the free operators of two lists in order. Those already paired with each other keep the lists in step.
void PairInOrder(OpList target, OpList golden, Alignment& alignment) {
  if (std::none_of(target.begin(), target.end(), [&](uint32_t index) { return alignment.TargetFree(index); })) return;
  const auto both_free = [&](size_t i, size_t j) {
    return alignment.TargetFree(target[i]) && alignment.GoldenFree(golden[j]);
  };
  const auto paired = [&](size_t i, size_t j) { return alignment.partners[target[i]].golden == golden[j]; };
  const SequenceScores scores{
      [&](size_t i, size_t j) {
        constexpr float kAnchor = 20;
        if (!both_free(i, j)) return paired(i, j) ? kAnchor : 0;
        return Likeness(alignment.target_features[target[i]], alignment.golden_features[golden[j]]);
      },
      [&](size_t i, size_t j) {
        return both_free(i, j) ? Evident(alignment.target_features[target[i]], alignment.golden_features[golden[j]])
                               : paired(i, j);
      }};
  for (const auto& [i, j] : AlignSequences(target.size(), golden.size(), scores)) {
    if (both_free(i, j)) alignment.Pair(target[i], golden[j], PairReason::kStructure);
  }
}

// Re-pairs operators that ran in another order, such as the key projection before the query's, by their inputs.
void PairMoved(OpList target, OpList golden, Alignment& alignment) {
  size_t centre = 0;
  for (const uint32_t index : target) {
    const uint32_t former = alignment.partners[index].golden;
    if (former != kNoIndex)
      centre = static_cast<size_t>(std::lower_bound(golden.begin(), golden.end(), former) - golden.begin());
    if (former != kNoIndex && alignment.target_features[index].is_module &&
        alignment.partners[index].reason == PairReason::kName)
      continue;
    const uint32_t better = BetterPartner(index, golden, centre, alignment);
    if (better == kNoIndex) continue;
    const uint32_t displaced = alignment.target_of[better];
    if (alignment.Hinted(index) || alignment.Hinted(displaced)) continue;
    alignment.Pair(index, better, PairReason::kMoved);
    if (displaced != kNoIndex && former != kNoIndex) alignment.Pair(displaced, former, PairReason::kMoved);
  }
}

// No fused operator stands for more calls than this.
constexpr size_t kLongestEagerForm = 32;
constexpr float kSameValues = 0.05F;

// How the eager form of a fused operator ends: with the `count`-th call of `last_type`. That finds the partner even
// where a fault has changed the values.
struct Recipe {
  std::string_view fused_type;
  std::string_view last_type;
  size_t count;
};
constexpr Recipe kRecipes[] = {
    {"rmsnorm", "mul", 2},   {"layernorm", "add", 2}, {"attention", "matmul", 2}, {"fusionattention", "matmul", 2},
    {"rotarymul", "add", 1}, {"swiglu", "mul", 1},    {"silu", "mul", 1},         {"gelu", "mul", 4},
    {"linear", "add", 1},    {"addmm", "add", 1},     {"softmax", "div", 1}};

struct Side {
  const Run& run;
  const std::vector<Features>& features;
  std::vector<uint32_t> free;  // The free calls between two neighbouring pairs.
};

struct Match {
  size_t position;  // It is an index in the eager side's free calls.
  PairReason reason;
};

std::optional<Match> FindEagerEnd(const Side& fused, uint32_t index, const Side& eager, size_t first, bool by_recipe) {
  const Features& features = fused.features[index];
  if (features.output_shape == 0) return std::nullopt;
  const std::string_view type = fused.run.ops[index].traits->type;
  const Recipe* recipe =
      std::find_if(std::begin(kRecipes), std::end(kRecipes), [&](const Recipe& r) { return r.fused_type == type; });
  if (by_recipe == (recipe == std::end(kRecipes))) return std::nullopt;
  std::optional<size_t> closest;
  std::optional<size_t> counted;
  float closest_distance = kSameValues;
  size_t seen = 0;
  for (size_t at = first; at < std::min(eager.free.size(), first + kLongestEagerForm); ++at) {
    const Features& other = eager.features[eager.free[at]];
    if (by_recipe && eager.run.ops[eager.free[at]].traits->type != recipe->last_type) continue;
    const bool within_recipe = by_recipe && ++seen <= recipe->count;
    if (other.output_shape != features.output_shape) continue;
    if (within_recipe) counted = at;
    if (const float distance = features.output.DistanceTo(other.output); distance < closest_distance) {
      closest = at;
      closest_distance = distance;
    }
  }
  // Similar statistics can be chance, so they overrule the recipe only if they are far closer.
  if (counted &&
      (!closest || features.output.DistanceTo(eager.features[eager.free[*counted]].output) <= 4 * closest_distance ||
       closest_distance > kSameValues / 4)) {
    return Match{*counted, PairReason::kFused};
  }
  if (!closest) return std::nullopt;
  return Match{*closest, PairReason::kValues};
}

void PairGap(Side& target, Side& golden, Alignment& alignment) {
  for (const bool by_recipe : {true, false}) {
    for (const bool target_is_fused : {true, false}) {
      const Side& fused = target_is_fused ? target : golden;
      const Side& eager = target_is_fused ? golden : target;
      size_t first = 0;
      for (const uint32_t index : fused.free) {
        const std::optional<Match> match = FindEagerEnd(fused, index, eager, first, by_recipe);
        if (!match) continue;
        const uint32_t last = eager.free[match->position];
        alignment.Pair(target_is_fused ? index : last, target_is_fused ? last : index, match->reason);
        if (target_is_fused) alignment.partners[index].first_golden = eager.free[first];
        first = match->position + 1;
      }
      std::erase_if(target.free, [&](uint32_t index) { return !alignment.TargetFree(index); });
      std::erase_if(golden.free, [&](uint32_t index) { return !alignment.GoldenFree(index); });
    }
  }
}

// Pairs a free call with the last of several free calls on the other side that do its work.
void PairFused(OpList target, OpList golden, Alignment& alignment) {
  Side target_side{alignment.target, alignment.target_features};
  Side golden_side{alignment.golden, alignment.golden_features};
  size_t next_golden = 0;
  const auto close_gap = [&](uint32_t golden_end) {
    for (; next_golden < golden.size() && golden[next_golden] < golden_end; ++next_golden) {
      const uint32_t index = golden[next_golden];
      if (alignment.GoldenFree(index) && !alignment.golden_features[index].is_module) golden_side.free.push_back(index);
    }
    if (!target_side.free.empty() && !golden_side.free.empty()) PairGap(target_side, golden_side, alignment);
    target_side.free.clear();
    golden_side.free.clear();
  };
  for (const uint32_t index : target) {
    if (!alignment.TargetFree(index)) {
      close_gap(alignment.partners[index].golden);
    } else if (!alignment.target_features[index].is_module) {
      target_side.free.push_back(index);
    }
  }
  close_gap(kNoIndex);
}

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

// The keys are the target's modules, and kNoIndex is the top. An unpaired module's calls go to the paired one above it.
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

// A graph's parameter stands wherever its reader was found, so only its name tells its partner.
void PairParameters(Alignment& alignment) {
  const auto is_parameter = [](const Operator& op) { return op.type == kGraphParameter; };
  std::unordered_map<std::string_view, uint32_t> golden;
  for (const uint32_t index : Select(alignment.golden, is_parameter))
    golden.emplace(alignment.golden.ops[index].name, index);
  for (const uint32_t index : Select(alignment.target, is_parameter)) {
    const auto found = golden.find(alignment.target.ops[index].name);
    if (found != golden.end()) alignment.Pair(index, found->second, PairReason::kName);
  }
}

void PairForward(Alignment& alignment) {
  PairParameters(alignment);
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
