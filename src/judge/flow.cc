#include "judge/flow.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/hash.h"
#include "diagnose/difference.h"
#include "diagnose/quantization.h"
#include "judge/limits.h"

namespace opdiff {

MeasuredPair::MeasuredPair(const MeasuredRuns& runs, const ValuePair& values)
    : pair(values),
      index(static_cast<uint32_t>(runs.pairing.IndexOf(values))),
      difference(DifferenceOf(runs.pairing, runs.measurements, index)) {}

bool MeasuredPair::Discrete() const { return IsDiscrete(pair, difference); }

uint64_t MeasuredPair::Content() const {
  if (const Metrics* metrics = difference.metrics) {
    // The last digits of a sum depend on the order of its terms.
    const double root = std::sqrt(static_cast<double>(metrics->elements));
    uint64_t hash = metrics->nonfinite_mismatches;
    for (const double number : {metrics->golden_norm / root, metrics->target_norm / root, metrics->distance / root,
                                metrics->golden_magnitude, metrics->max_absolute_error})
      hash = Mix(hash, std::bit_cast<uint32_t>(static_cast<float>(number)));
    return hash;
  }
  // A recorded sum is a float32, so only the first digits of a norm count, and no mean.
  constexpr int kUncertainBits = 43;
  uint64_t hash = 0;
  for (const Value* side : {pair.target, pair.golden}) {
    const auto bits = [&](Statistic which) {
      return std::bit_cast<uint64_t>(side->statistics[which].Number().value_or(0));
    };
    const uint64_t norm = (bits(kNorm) + (uint64_t{1} << (kUncertainBits - 1))) >> kUncertainBits;
    hash = Mix(Mix(Mix(Mix(hash, side->elements()), bits(kMax)), bits(kMin)), norm);
  }
  return hash;
}

double MeasuredPair::TypicalError() const {
  return difference.metrics != nullptr ? difference.metrics->typical_row_error : difference.error;
}

void Flow::Join(const Flow& other) {
  constexpr size_t kMostUnchecked = 8;
  recovered = !Wrong() && !other.Wrong();
  if (other.fault && (!fault || other.fault->state == State::kInherited)) fault = other.fault;
  moved = std::max(moved, other.moved);
  choice = std::min(choice, other.choice);
  if (other.level > level) source = other.source;
  if (other.error - other.vouched > error - vouched) doubted = other.doubted;
  if (other.error > error) std::tie(growth, magnifier) = std::tie(other.growth, other.magnifier);
  if (std::abs(other.drift) > std::abs(drift))
    std::tie(drift, drift_variance) = std::tie(other.drift, other.drift_variance);
  for (const auto largest :
       {&Flow::error, &Flow::moved_error, &Flow::worst, &Flow::level, &Flow::floor, &Flow::vouched})
    this->*largest = std::max(this->*largest, other.*largest);
  compared = compared || other.compared;
  bounded = bounded && other.bounded;
  finite = finite && other.finite;
  codes = codes || other.codes;
  if (!other.unchecked.empty()) {
    unchecked.insert(unchecked.end(), other.unchecked.begin(), other.unchecked.end());
    std::ranges::sort(unchecked);
    unchecked.erase(std::unique(unchecked.begin(), unchecked.end()), unchecked.end());
    if (unchecked.size() > kMostUnchecked) unchecked.erase(unchecked.begin(), unchecked.end() - kMostUnchecked);
  }
  if (odd_constant == nullptr) odd_constant = other.odd_constant;
  if (other.overflow != nullptr && (overflow == nullptr || other.overflow < overflow)) overflow = other.overflow;
}

Assessment Consequence(const Assessment& cause) {
  if (cause.state == State::kFaulty) return {.state = State::kInherited};
  Assessment consequence{.state = cause.state, .reason = cause.reason};
  if (cause.reason == Reason::kByUser) consequence.reason = Reason::kAfterIgnored;
  if (cause.reason == Reason::kCloseCall) consequence.reason = Reason::kAfterCloseCall;
  if (cause.reason == Reason::kReplayed) consequence.reason = Reason::kSeenBefore;
  return consequence;
}

double RmsDistance(const MeasuredPair& item) {
  return item.difference.error * (item.difference.metrics != nullptr ? GoldenRms(item.pair, item.difference)
                                                                     : LargestMagnitude(*item.pair.golden));
}

bool IsTipped(const Assessment& assessment) {
  return assessment.reason == Reason::kCloseCall || assessment.reason == Reason::kAfterCloseCall;
}

bool IsSound(const Assessment& assessment) {
  return assessment.state == State::kIdentical ||
         (assessment.state == State::kRounding && !IsTipped(assessment) && assessment.reason != Reason::kAbsorbed);
}

double PassedOnError(Propagation propagation, const std::vector<Flow>& inputs, double gain, double floor,
                     double output_rms) {
  const auto size = [&](const Flow& input) { return (input.error + floor) * input.rms; };
  double squares = 0;
  for (const Flow& input : inputs) squares += size(input) * size(input);
  switch (propagation) {
    case Propagation::kAdditive:
      return std::sqrt(squares);
    case Propagation::kExponential:
      return std::sqrt(squares) * output_rms;
    case Propagation::kCentring:
      // In a trained ResNet-50 their share grows up to threefold, of which the limit's own factor covers a part.
      return inputs.empty() ? 0 : limits::kEstimate * (inputs[0].error + floor) * output_rms;
    case Propagation::kProduct:
      if (inputs.empty()) return 0;
      // Further inputs of a product with weights were fused in to be added.
      if (gain > 0) return std::sqrt(std::max(0.0, squares + (gain * gain - 1) * size(inputs[0]) * size(inputs[0])));
      if (inputs.size() != 2) return 0;
      return std::sqrt(static_cast<double>(inputs[0].last_axis)) *
             std::hypot(size(inputs[0]) * inputs[1].rms, size(inputs[1]) * inputs[0].rms);
    default:
      return 0;
  }
}

double QuantizationNoise(const Flow& input) {
  // A range of 254 steps leaves an error of step / sqrt(12). The scale in use plays no part: a wrong one is a fault.
  return std::hypot(std::max(input.crest, kUsualCrest), kUsualCrest) / (127 * std::sqrt(12.0));
}

}  // namespace opdiff
