#include "port/stretches.h"

#include <algorithm>
#include <cmath>

#include "diagnose/difference.h"
#include "measure/measure.h"
#include "opdiff/error.h"
#include "run/operators.h"

namespace opdiff::port {
namespace {

// In a trained decoder, an attention that could not be replayed is up to this many times as far off as its inputs.
constexpr double kThroughAttention = 2;
// A cast and an operator that changes nothing stay within so many roundings.
constexpr double kRoundings = 2;
// Rounding changes a tensor's scale by less than this many times what it has done before, and makes less than this
// share of its error so.
constexpr double kGainGrowth = 3;
constexpr double kShareOfScale = 0.8;

struct Stretch {
  double layers = 0;  // Products with weights.
  bool attends = false;
  bool has_others = false;
};

Stretch StretchTo(const Port& port, size_t side, uint32_t last) {
  const Graph& graph = port.graphs[side];
  std::vector<uint32_t> region = port.RegionOf(side, last);
  region.push_back(last);
  Stretch stretch;
  for (const uint32_t node : region) {
    if (!port.sides[side].varies[node] || graph.nodes[node].is_view) continue;
    const Unit& unit = graph.UnitOf(node);
    const Operator& op = unit.handed != nullptr && unit.parent != kNoIndex ? *graph.units[unit.parent].op : *unit.op;
    stretch.has_others = stretch.has_others || node != last;
    const auto is_weight = [&](const Value& value) {
      return value.role != Role::kOutput && value.shape().size() > 1 && HoldsFloats(value) &&
             graph.NodeOf(value) == kNoIndex;
    };
    const bool multiplies = op.kind == OpKind::kModule || Multiplies(op);
    stretch.layers += multiplies && (unit.run->compiled || std::ranges::any_of(op.values, is_weight)) ? 1 : 0;
    stretch.attends =
        stretch.attends || op.Has(Trait::kAttention) ||
        (op.traits->propagation == Propagation::kExponential && graph.nodes[node].value().shape().size() > 2);
  }
  return stretch;
}

bool DiffersFromEarlierCopy(const Port& port, const Pair& pair, const Pair& earlier) try {
  const std::vector<uint32_t> tokens = port.TokensOf(pair);
  if (earlier.tracks[kGolden] != pair.tracks[kGolden] || earlier.columns[kGolden] != pair.columns[kGolden] ||
      !std::ranges::includes(port.TokensOf(earlier), tokens) || earlier.metrics.distance >= pair.metrics.distance)
    return false;
  WorkerPool alone(1);
  const Metrics change =
      Measure(*port.View(pair, kTarget, tokens), *port.View(earlier, kTarget, tokens), kForJudge, alone);
  const double limit = kRoundings * port.noise.floor;
  // A term that the golden has too takes error away, and adds none.
  const bool harms =
      2 * (std::pow(pair.metrics.distance, 2) - std::pow(earlier.metrics.distance, 2)) > std::pow(change.distance, 2);
  // Only a result is sure to be the golden's tensor. Any other may be a later step, unless most of it is unchanged.
  const bool is_same = pair.basis == Basis::kResult || 2 * change.differing < change.elements;
  return harms && is_same && (change.RelativeError() > limit || change.worst_row_error > kRoundings * limit);
} catch (const Error&) {
  return false;  // It was readable a moment ago, which the pipeline notices.
}

}  // namespace

// Each layer adds its rounding. But where the target has recorded layers too, they would have paired if they were
// sound.
double MagnificationOf(const Port& port, const Pair& pair) {
  const Stretch own = StretchTo(port, kTarget, port.NodeOf(pair, kTarget));
  const Stretch other = StretchTo(port, kGolden, port.NodeOf(pair, kGolden));
  if (!own.has_others && !other.has_others && !own.attends && !other.attends) return 0;
  if (std::min(own.layers, other.layers) > 1 && std::max(own.layers, other.layers) > 2) return 1;
  return std::max(1.0, std::sqrt(std::max(own.layers, other.layers)) / 2) *
         (own.attends || other.attends ? kThroughAttention : 1);
}

bool IsChangedAlone(const Port& port, const Pair& pair) {
  if (pair.own_error || pair.metrics.RelativeError() <= kRoundings * port.noise.floor) return false;
  const std::vector<uint32_t> before = port.PairsBefore(kTarget, port.NodeOf(pair, kTarget));
  // The runtime's optimizer may round a graph's outputs otherwise than its nodes did while they were watched.
  if (!port.graphs[kTarget].passes[0].run->compiled && std::ranges::any_of(before, [&](uint32_t index) {
        return DiffersFromEarlierCopy(port, pair, port.pairs[index]);
      }))
    return true;
  const std::optional<double> gain = GainOf(&pair.metrics);
  double earlier = 0;
  for (const uint32_t index : before) {
    const Metrics& metrics = port.pairs[index].metrics;
    earlier = std::max(earlier, std::abs(GainOf(&metrics).value_or(metrics.RelativeError())));
  }
  const double noise = port.noise.floor + port.noise.quantization;
  return gain && !before.empty() && std::abs(*gain) > kGainGrowth * (earlier + noise) &&
         std::abs(*gain) > kShareOfScale * pair.metrics.RelativeError();
}

}  // namespace opdiff::port
