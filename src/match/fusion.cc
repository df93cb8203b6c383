#include <algorithm>

#include "match/alignment.h"
#include "match/op_type.h"

namespace opdiff {
namespace {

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
  size_t position;  // In the eager side's free calls.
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

}  // namespace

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

}  // namespace opdiff
