#include "port/choices.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "tensor/decode.h"

namespace opdiff::port {
namespace {

// The scores of a choice lie at most so many operators before it, as logits do before a softmax and its cast.
constexpr int kMostSteps = 3;

// Those that made the node, nearest first, and those that were made with it.
std::vector<uint32_t> NodesNear(const Graph& graph, uint32_t node) {
  std::vector<uint32_t> near = {node};
  for (size_t first = 0, step = 0; step < kMostSteps; ++step) {
    for (const size_t end = near.size(); first < end; ++first) {
      for (const uint32_t input : graph.nodes[near[first]].inputs) {
        if (std::ranges::find(near, input) == near.end()) near.push_back(input);
      }
    }
  }
  near.insert(near.end(), graph.UnitOf(node).nodes.begin(), graph.UnitOf(node).nodes.end());
  return near;
}

// By how much the least of the chosen scores exceeds the largest of the others. It is NaN for a wrong index.
double MarginOf(std::vector<float> scores, const std::vector<double>& chosen) {
  float least = std::numeric_limits<float>::infinity();
  for (const double index : chosen) {
    if (!(index >= 0 && index < static_cast<double>(scores.size()))) return NAN;
    least = std::min(least, std::exchange(scores[static_cast<size_t>(index)], -std::numeric_limits<float>::infinity()));
  }
  return least - std::ranges::max(scores);
}

// Nothing unless the golden chose by these scores.
std::optional<std::vector<uint32_t>> TippedBy(const Port& port, const Track& indices, const Pair& scores) {
  const Side& golden = port.sides[kGolden];
  const Track& track = port.TrackOf(scores, kGolden);
  if (track.width() <= indices.width() || track.inner() != 1 || !track.HasRowsOf(indices) ||
      !scores.columns[kGolden].IsAll(track.width()))
    return std::nullopt;
  std::vector<uint32_t> tokens = port.TokensOf(scores);
  std::erase_if(tokens, [&](uint32_t token) { return !golden.Find(indices, token); });
  if (tokens.empty()) return std::nullopt;
  const TensorPtr chosen = golden.View(indices, tokens, Columns::Range(0, indices.width()));
  const std::array views = {port.View(scores, kTarget, tokens), port.View(scores, kGolden, tokens)};
  const auto count = static_cast<size_t>(indices.width());
  const auto width = static_cast<size_t>(track.width());
  std::vector<uint32_t> tipped;
  for (size_t row = 0; row < tokens.size(); ++row) {
    const std::vector<double> own = ReadNumbers<double>(*chosen, row * count, count);
    const auto margin = [&](size_t side) {
      return MarginOf(ReadNumbers<float>(*views[side], row * width, width), own);
    };
    if (!(margin(kGolden) >= 0)) return std::nullopt;
    // Each side may break a tie in its own way, but in a wide type equal scores are no rounding.
    const bool may_be_rounded = port.noise.roundoff > UnitRoundoff(DType::kFloat32) || margin(kGolden) > 0;
    if (margin(kTarget) < 0 || (margin(kTarget) == 0 && may_be_rounded)) tipped.push_back(tokens[row]);
  }
  return tipped;
}

std::vector<uint32_t> TippedAt(const Port& port, const Track& indices) {
  for (const uint32_t node : NodesNear(port.graphs[kGolden], indices.node)) {
    for (const uint32_t pair : port.by_node[kGolden][node]) {
      if (const auto tipped = TippedBy(port, indices, port.pairs[pair])) return *tipped;
    }
  }
  return {};
}

}  // namespace

void FindTippedChoices(Port& port) {
  const Graph& golden = port.graphs[kGolden];
  for (const Track& track : port.sides[kGolden].tracks) {
    if (!IsExact(track.dtype()) || track.dtype() == DType::kBool || track.IsWhole() ||
        !port.sides[kGolden].varies[track.node])
      continue;
    // What is chosen after the model's last layer is a token, and its own pass shows nothing of that.
    const bool is_outside = golden.UnitOf(track.node).parent == kNoIndex && golden.nodes[track.node].readers.empty();
    if (is_outside && !port.IsPaired(kGolden, track.node)) continue;
    for (const uint32_t token : TippedAt(port, track)) port.tipped_at[token] = track.node;
  }
}

std::optional<ForkScores> ScoresAt(const Port& port, const Fork& fork) {
  const auto [low, high] = std::minmax(fork.next[kTarget].id, fork.next[kGolden].id);
  for (const Pair& pair : port.pairs) {
    if (pair.basis != Basis::kResult || low < 0 || high >= pair.columns[kTarget].size() ||
        !std::ranges::binary_search(port.TokensOf(pair), fork.last_shared) || port.TrackOf(pair, kTarget).IsWhole())
      continue;
    ForkScores scores;
    for (const size_t side : {kTarget, kGolden}) {
      const TensorPtr row = port.View(pair, side, {fork.last_shared});
      const auto score = [&](size_t of) {
        return ReadNumbers<double>(*row, static_cast<uint64_t>(fork.next[of].id), 1)[0];
      };
      scores.margins[side] = score(side) - score(1 - side);
    }
    return scores;
  }
  return std::nullopt;
}

}  // namespace opdiff::port
