#include "diagnose/blame/expectation.h"

#include <algorithm>
#include <cmath>

#include "diagnose/nature.h"
#include "diagnose/rounding.h"

namespace opdiff {
namespace {

// docs/diagnosis.md gives the reason for each of these.
constexpr double kOneOperator = 3;
constexpr double kSeveralOperators = 4;
constexpr size_t kSpikeOperators = 32;
constexpr double kWeightRoundings = 1.5;
constexpr double kDriftSpread = 10;

// Which baseline each statistic has.
constexpr size_t kKindOf[kStatisticCount] = {0, 0, 1, 2};

double RmsDistance(const ValuePair& pair, const Difference& difference) {
  return difference.error *
         (difference.metrics != nullptr ? GoldenRms(pair, difference) : LargestMagnitude(*pair.golden));
}

// After an optimizer step, weights have moved by about the same distance in every layer, whatever their size.
double TypicalDrift(const MeasuredRuns& runs) {
  std::vector<double> distances;
  Natures natures;
  for (const ValuePair& pair : runs.pairing.values) {
    if (!pair.Whole() || pair.target->shape().size() < 2) continue;
    const Operator& op = runs.target.OperatorOf(*pair.target);
    if (!natures.Of(op).IsWeight(op, *pair.target)) continue;
    const double distance =
        RmsDistance(pair, DifferenceOf(runs.pairing, runs.measurements, runs.pairing.IndexOf(pair)));
    distances.push_back(std::isfinite(distance) ? distance : 0);
  }
  if (distances.size() < 3) return 0;
  std::sort(distances.begin(), distances.end());
  return distances[(distances.size() - 1) / 2];
}

// The number of operators if there is none.
size_t FirstGradient(const Run& run) {
  const auto first = std::ranges::find_if(run.ops, [](const Operator& op) { return op.phase != Phase::kForward; });
  return static_cast<size_t>(first - run.ops.begin());
}

// One element holds most of the error, and is further off than the limit allows even the largest element to be.
bool IsStray(const ValuePair& pair, const Difference& difference, double expected) {
  constexpr uint64_t kFewestElements = 256;
  const Metrics* metrics = difference.metrics;
  if (metrics == nullptr || metrics->elements < kFewestElements ||
      metrics->max_absolute_error < 0.8 * metrics->distance)
    return false;
  if (pair.golden->HasStatistics()) return metrics->max_absolute_error > 2 * expected * LargestMagnitude(*pair.golden);
  return metrics->max_absolute_error > GoldenRms(pair, difference) && metrics->max_relative_error > 0.5 &&
         metrics->max_absolute_error > 30 * expected * GoldenRms(pair, difference);
}

// A gate that flipped leaves its error in an element or two, and what works element by element hands that on.
bool ReceivesStray(const MeasuredRuns& runs, size_t op, const Metrics& output) {
  return std::ranges::any_of(runs.pairing.ValuesOf(runs.pairing.ops[op]), [&](const ValuePair& pair) {
    const auto* input = runs.measurements.Get<Metrics>(runs.pairing.IndexOf(pair));
    return input != nullptr && pair.Whole() && pair.target->role == Role::kInput &&
           input->elements == output.elements && input->max_absolute_error > input->distance / 2 &&
           3 * input->max_absolute_error * output.golden_norm > output.max_absolute_error * input->golden_norm;
  });
}

// Adam moves an element by a whole step however small its gradient, so one whose gradient is within `level` of zero
// may go the other way. A wrong setting moves them all, and damage moves one further than a step could.
bool FewStepsFlipped(const Difference& difference, double level) {
  constexpr double kMostFlips = 8;
  constexpr double kLongestStep = 0.25;  // Of the largest element.
  const Metrics* metrics = difference.metrics;
  if (metrics == nullptr || difference.kind != Difference::Kind::kNumeric) return false;
  const auto elements = static_cast<double>(metrics->elements);
  const double flips = std::min({kMostFlips, 3 + level * elements, 1.2 + elements / 32});
  return level * elements > 1e-2 && metrics->distance <= std::sqrt(flips) * metrics->max_absolute_error &&
         metrics->max_absolute_error <= kLongestStep * metrics->golden_magnitude;
}

}  // namespace

Expectation::Expectation(const MeasuredRuns& runs, const Evidence& evidence, const History& history)
    : runs_(runs),
      evidence_(evidence),
      type_floor_(Floor(evidence.precision)),
      floor_(type_floor_ + evidence.quantization_noise),
      first_gradient_op_(FirstGradient(runs.target)) {
  const auto is_narrow = [&](const ValuePair& pair) {
    return pair.Either().dtype() == evidence.precision || (pair.Whole() && pair.golden->dtype() == evidence.precision);
  };
  const auto narrow = std::find_if(runs.pairing.values.begin(), runs.pairing.values.end(), is_narrow);
  if (narrow != runs.pairing.values.end() && narrow->target != nullptr) first_narrow_op_ = narrow->target->op;
  if (runs.id.step > 0 && first_gradient_op_ < runs.target.ops.size()) {
    earlier_level_ = history.baseline;
    drift_ = TypicalDrift(runs);
    trained_error_ = drift_ > 0 ? kSeveralOperators * std::max(history.baseline, std::sqrt(type_floor_)) : 0;
  }
}

double Expectation::Baseline(size_t op, size_t kind) const {
  const auto recent = std::find_if(spikes_.begin(), spikes_.end(),
                                   [&](const Spike& spike) { return spike.op + kSpikeOperators >= op; });
  return std::max(baselines_[kind], recent == spikes_.end() ? 0 : recent->error);
}

bool Expectation::MayStray(size_t op, const ValuePair& pair, const Difference& difference) const {
  const Operator& call = runs_.target.ops[op];
  if (call.phase == Phase::kBackward)
    return pair.target->role == Role::kOutput && ReceivesStray(runs_, op, *difference.metrics);
  const bool in_optimizer = op > first_gradient_op_ && call.kind == OpKind::kCall && call.parent == kNoIndex;
  return in_optimizer && FewStepsFlipped(difference, baseline());
}

double Expectation::Level() const { return baselines_[0] + floor_; }

Gauge Expectation::OfActivation(size_t op, const ValuePair& pair, const Difference& difference,
                                const Allowance& allowance) const {
  const bool own_type = independent() || (allowance.untouched && op < first_narrow_op_);
  const double floor =
      std::max(own_type ? evidence_.quantization_noise + evidence_.stated_floor : floor_, Floor(pair, difference));
  const bool by_elements = difference.metrics != nullptr;
  const double factor = allowance.several_operators || !by_elements ? kSeveralOperators : kOneOperator;
  // An error e moves a share e of the elements across a threshold, and each of them changes wholly. In a small
  // tensor even one shows.
  const double level = runs_.target.ops[op].phase == Phase::kForward ? allowance.input_error : forward_level_;
  const auto elements = static_cast<double>(pair.golden->elements());
  const double jumps = allowance.jumps * std::sqrt(level + (level * elements > 1e-3 ? 4 / elements : 0));
  const auto limit = [&](double baseline) {
    return std::max(factor * (std::max(baseline, allowance.input_error) + floor), jumps);
  };
  if (by_elements) {
    Gauge gauge{difference.error, limit(allowance.baseline ? *allowance.baseline : Baseline(op, 0))};
    gauge.stray =
        jumps == 0 && gauge.Within() && IsStray(pair, difference, gauge.expected) && !MayStray(op, pair, difference);
    return gauge;
  }
  // Errors of single elements average out in a mean or a norm, but less so where a few elements carry the tensor.
  const double norm = pair.golden->statistics[kNorm].Number().value_or(0);
  const double concentration = norm > 0 ? std::min(1.0, LargestMagnitude(*pair.golden) / norm) : 1;
  const double extremes = std::max(Baseline(op, 0), Baseline(op, 2));
  Gauge worst{difference.kind == Difference::Kind::kNumeric ? 0 : difference.error, limit(extremes)};
  for (size_t i = 0; i < kStatisticCount; ++i) {
    const double baseline = kKindOf[i] == 0 ? extremes : std::max(Baseline(op, kKindOf[i]), concentration * extremes);
    const Gauge gauge{difference.statistic_errors[i], std::max(factor * (baseline + floor), jumps)};
    if (gauge.error * worst.expected > worst.error * gauge.expected) worst = gauge;
  }
  return worst;
}

Gauge Expectation::OfWeight(const ValuePair& pair, const Difference& difference) const {
  const double floor = std::max(independent() ? evidence_.stated_floor : type_floor_, Floor(pair, difference));
  // A call's weight may have been computed, and a recorded statistic is itself rounded.
  const bool stored = difference.metrics != nullptr && pair.target->role != Role::kInput;
  Gauge gauge{difference.error, (stored ? kWeightRoundings : kSeveralOperators) * floor};
  if (!evidence_.weight_limits.empty()) gauge.expected += evidence_.weight_limits[runs_.pairing.IndexOf(pair)];
  if (drift_ > 0) {
    const double distance = RmsDistance(pair, difference);
    gauge.expected += distance > 0 && std::isfinite(distance) ? kDriftSpread * drift_ * difference.error / distance : 0;
    if (pair.target->shape().size() < 2) gauge.expected = std::max(gauge.expected, trained_error_);
  }
  if (FewStepsFlipped(difference, earlier_level_)) return {gauge.error, std::max(gauge.expected, gauge.error)};
  gauge.stray = gauge.Within() && drift_ == 0 && IsStray(pair, difference, gauge.expected);
  return gauge;
}

void Expectation::Accept(size_t op, const Difference& difference) {
  if (independent() || !std::isfinite(difference.error)) return;
  // Between saved tensors nothing can be replayed, so only the precision bounds how far an error may creep.
  const bool saved = runs_.target.ops[op].kind == OpKind::kSaved;
  const double largest = saved ? std::min(kLargestBaseline / 2, kLongestCreep * floor_) : kLargestBaseline;
  if (difference.error > largest && !saved) {
    std::erase_if(spikes_, [&](const Spike& spike) {
      return spike.error <= difference.error || spike.op + kSpikeOperators < op;
    });
    spikes_.push_back({op, difference.error});
  }
  const auto raise = [&](size_t kind, double error) {
    baselines_[kind] = std::max(baselines_[kind], std::min(error, largest));
  };
  if (difference.metrics != nullptr) raise(0, difference.error);
  for (size_t i = 0; i < kStatisticCount; ++i) raise(kKindOf[i], difference.statistic_errors[i]);
  if (runs_.target.ops[op].phase == Phase::kForward && difference.error > 0) forward_level_ = Level();
}

}  // namespace opdiff
