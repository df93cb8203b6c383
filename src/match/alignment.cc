#include "match/alignment.h"

#include <algorithm>

#include "match/sequence.h"

namespace opdiff {
namespace {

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

}  // namespace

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

}  // namespace opdiff
