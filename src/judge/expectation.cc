#include "judge/expectation.h"

#include <algorithm>
#include <cmath>

#include "diagnose/difference.h"
#include "judge/limits.h"
#include "run/operators.h"

namespace opdiff {
namespace {

// Which baseline each statistic has.
constexpr size_t kKindOf[kStatisticCount] = {0, 0, 1, 2};

// After an optimizer step, weights have moved by about the same distance in every layer, whatever their size. That is
// rounding's doing only if their error is at most `most_error`; else this gives 0.
double TypicalDrift(const MeasuredRuns& runs, double most_error) {
  std::vector<double> distances;
  std::vector<double> errors;
  // Frozen weights tell nothing, if the dump says which those are.
  const bool says = std::ranges::any_of(runs.pairing.values,
                                        [](const ValuePair& pair) { return pair.Either().requires_grad == true; });
  for (const ValuePair& pair : runs.pairing.values) {
    if (!pair.Paired() || pair.target->shape().size() < 2 || (says && pair.target->requires_grad == false)) continue;
    const Operator& op = runs.target.OperatorOf(*pair.target);
    if (!op.IsWeight(*pair.target)) continue;
    const MeasuredPair weight(runs, pair);
    const double distance = RmsDistance(weight);
    distances.push_back(std::isfinite(distance) ? distance : 0);
    errors.push_back(std::isfinite(distance) ? weight.difference.error : 0);
  }
  return distances.size() < limits::kRecurring || Median(errors) > most_error ? 0 : Median(distances);
}

// The number of operators if there is none.
size_t FirstGradient(const Run& run) {
  const auto first = std::ranges::find_if(run.ops, [](const Operator& op) { return op.phase != Phase::kForward; });
  return static_cast<size_t>(first - run.ops.begin());
}

// An element whose gradient is within `level` of zero may go the other way. A wrong setting moves them all, and damage
// moves one further than a step could.
bool FewStepsFlipped(const Difference& difference, double level) {
  const Metrics* metrics = difference.metrics;
  if (metrics == nullptr || difference.kind != Difference::Kind::kNumeric) return false;
  const auto elements = static_cast<double>(metrics->elements);
  const double flips = std::min({limits::kMostFlips, 3 + level * elements, 1.2 + elements / 32});
  return level * elements > limits::kLeastChance &&
         metrics->distance <= std::sqrt(flips) * metrics->max_absolute_error &&
         metrics->max_absolute_error <= limits::kLongestStep * metrics->golden_magnitude;
}

// The worst row among the inputs of an operator.
double WorstInputRow(const MeasuredRuns& runs, size_t op) {
  double worst = 0;
  for (const ValuePair& pair : runs.pairing.ValuesOf(runs.pairing.ops[op])) {
    const auto* input = runs.measurements.Get<Metrics>(runs.pairing.IndexOf(pair));
    if (input != nullptr && pair.target->role == Role::kInput) worst = std::max<double>(worst, input->worst_row_error);
  }
  return worst;
}

}  // namespace

Expectation::Expectation(const MeasuredRuns& runs, const Evidence& evidence, const History& history, bool weights_moved)
    : runs_(runs),
      evidence_(evidence),
      type_floor_(Floor(evidence.precision)),
      floor_(type_floor_ + evidence.quantization_noise),
      first_gradient_op_(FirstGradient(runs.target)),
      last_gradient_op_(first_gradient_op_),
      has_tree_(HasModuleTree(runs.target)) {
  for (size_t op = first_gradient_op_; op < runs.target.ops.size(); ++op) {
    if (runs.target.ops[op].phase != Phase::kForward) last_gradient_op_ = op;
  }
  if (!(runs.id.step > 0) || (first_gradient_op_ == runs.target.ops.size() && !weights_moved)) return;
  earlier_level_ = history.baseline;
  // Gradients that are off by e turn a share e of Adam's steps around. Equal ones leave only the step's own rounding.
  const double stepped = std::max(history.baseline, type_floor_);
  const bool were_equal = history.step == *runs.id.step - 1 && history.baseline == 0 && !history.taint &&
                          runs.measurements.basis == Detail::kElements;
  drift_ = TypicalDrift(
      runs, history.taint ? INFINITY : limits::kSeveralOperators * (were_equal ? stepped : std::sqrt(stepped)));
  trained_error_ = drift_ > 0 ? limits::kSeveralOperators * std::max(history.baseline, std::sqrt(type_floor_)) : 0;
}

double Expectation::Recent(size_t op) const {
  const auto recent =
      std::ranges::find_if(spikes_, [&](const Spike& spike) { return spike.op + limits::kRecentOperators >= op; });
  return recent == spikes_.end() ? 0 : recent->error;
}

double Expectation::Baseline(size_t op, size_t kind) const { return std::max(baselines_[kind], Recent(op)); }

double Expectation::Level() const { return baselines_[0] + floor_; }

bool Expectation::InOptimizer(size_t op) const {
  const Operator& own = runs_.target.ops[op];
  // Without the tree of modules, the calls of a later micro-batch have no parent either.
  return op > (has_tree_ ? first_gradient_op_ : last_gradient_op_) && own.kind == OpKind::kCall &&
         own.parent == kNoIndex;
}

bool Expectation::HasStrayRows(size_t op, const MeasuredPair& item, const Allowance& allowance, double expected) const {
  const Metrics& metrics = *item.difference.metrics;
  const Operator& own = runs_.target.ops[op];
  // Most rows of a gradient may be nothing but noise.
  if (own.phase == Phase::kForward && metrics.typical_row_error > expected) return true;
  if (metrics.worst_row_error <= limits::kWorstRow * expected) return false;
  // A gradient's rows differ in size by orders of magnitude, so an error must also show beside the largest.
  if (own.phase != Phase::kForward && metrics.max_absolute_error <= expected * metrics.golden_magnitude) return false;
  const double arriving = allowance.from != nullptr    ? allowance.from->worst
                          : own.kind == OpKind::kSaved ? worst_row_
                                                       : WorstInputRow(runs_, op);
  return metrics.worst_row_error > limits::kSeveralOperators * arriving &&
         !(InOptimizer(op) && FewStepsFlipped(item.difference, baseline()));
}

LimitCheck Expectation::OfActivation(size_t op, const MeasuredPair& item, const Allowance& allowance) const {
  const Difference& difference = item.difference;
  const bool by_elements = difference.metrics != nullptr;
  const Flow* from = allowance.from;
  const double type_floor = from != nullptr ? from->floor : independent() ? 0 : type_floor_;
  const double floor = std::max(std::max(type_floor, evidence_.stated_floor) + evidence_.quantization_noise,
                                Floor(item.pair, difference));
  const double factor = allowance.several_operators || !by_elements ? limits::kSeveralOperators : limits::kOneOperator;
  // In a small tensor, even one element that crosses a threshold shows.
  const double level = runs_.target.ops[op].phase == Phase::kForward ? allowance.input_error : forward_level_;
  const auto elements = static_cast<double>(item.pair.golden->elements());
  const double jumps =
      allowance.jumps *
      std::sqrt(level + (level * elements > limits::kLeastChance ? limits::kFewElements / elements : 0));

  LimitCheck check{difference.error, factor * floor, Limit::kOwnType};
  const auto raise = [&](Limit limit, double expected) {
    if (expected > check.expected)
      check = {check.error, expected, limit, limit == Limit::kEdge ? from->source : kNoIndex};
  };
  if (by_elements) {
    const Limit arriving = from != nullptr && from->source != kNoIndex ? Limit::kEdge : Limit::kRun;
    raise(arriving,
          factor * (std::max(from != nullptr ? from->level : Baseline(op, 0), allowance.input_error) + floor));
    raise(Limit::kRun, allowance.guessed_edges ? factor * (Recent(op) + floor) : 0);
    raise(Limit::kKind, factor * (std::min(allowance.of_kind, limits::kLargestLevel) + floor));
    const double noise_free = check.expected;
    raise(Limit::kGate, jumps);
    check.noise_free = noise_free;
    const double scale = std::abs(difference.metrics->target_norm / difference.metrics->golden_norm - 1);
    check.stray = jumps == 0 ? check.Within() && HasStrayRows(op, item, allowance, check.expected)
                             : GainOf(difference.metrics) && scale > noise_free + check.error * check.error &&
                                   2 * scale > check.error;
    return check;
  }
  // Errors of single elements average out in a mean or a norm, but less so where a few elements carry the tensor.
  const double norm = item.pair.golden->statistics[kNorm].Number().value_or(0);
  const double concentration = norm > 0 ? std::min(1.0, LargestMagnitude(*item.pair.golden) / norm) : 1;
  // A trained bias may be far off, and how much of that shows in the output cannot be told from statistics.
  const double of_bias = drift_ > 0 ? std::min(allowance.input_error, limits::kLeastDrift) : 0;
  const auto baseline_of = [&](size_t kind) {
    return std::max(of_bias, from != nullptr ? from->level : Baseline(op, kind));
  };
  const double extremes = std::max(baseline_of(0), baseline_of(2));
  check.error = difference.kind == Difference::Kind::kNumeric ? 0 : difference.error;
  raise(Limit::kRun, factor * (std::max(extremes, allowance.input_error) + floor));
  raise(Limit::kGate, jumps);
  for (size_t i = 0; i < kStatisticCount; ++i) {
    const double baseline = kKindOf[i] == 0 ? extremes : std::max(baseline_of(kKindOf[i]), concentration * extremes);
    const LimitCheck one{difference.statistic_errors[i], std::max(factor * (baseline + floor), jumps), check.limit};
    if (one.error * check.expected > check.error * one.expected) check = one;
  }
  return check;
}

LimitCheck Expectation::OfWeight(const MeasuredPair& item) const {
  const Difference& difference = item.difference;
  if (const auto limit = evidence_.format_limits.find(item.index); limit != evidence_.format_limits.end())
    return {difference.error, limit->second, Limit::kWeight};
  const double floor = std::max(independent() ? evidence_.stated_floor : type_floor_, Floor(item.pair, difference));
  // A call's weight may have been computed, and a recorded statistic is itself rounded.
  const bool stored = difference.metrics != nullptr && item.value().role != Role::kInput;
  LimitCheck check{difference.error, (stored ? limits::kWeightRoundings : limits::kSeveralOperators) * floor,
                   Limit::kWeight};
  if (!evidence_.weight_limits.empty()) check.expected += evidence_.weight_limits[item.index];
  if (drift_ > 0) {
    const double distance = RmsDistance(item);
    check.limit = Limit::kTraining;
    check.expected +=
        distance > 0 && std::isfinite(distance) ? limits::kDriftSpread * drift_ * check.error / distance : 0;
    if (item.value().shape().size() < 2) check.expected = std::max(check.expected, trained_error_);
  }
  if (FewStepsFlipped(difference, earlier_level_))
    return {check.error, std::max(check.expected, check.error), Limit::kTraining};
  check.stray = check.Within() && drift_ == 0 && difference.metrics != nullptr &&
                difference.metrics->worst_row_error > limits::kWorstRow * check.expected;
  return check;
}

void Expectation::GoByHealthyRun(const MeasuredPair& item, LimitCheck& check) const {
  const std::vector<std::optional<Deviation>>& known = runs_.measurements.healthy;
  if (known.empty() || !item.Gradual() || !known[item.pair.golden->id]) return;
  const Deviation& healthy = *known[item.pair.golden->id];
  const Metrics* metrics = item.difference.metrics;
  const double floor = Floor(item.pair, item.difference);
  // Two sound runs have much the same error only where many elements make it up.
  if (metrics == nullptr || !GainOf(metrics)) {
    const double expected = limits::kSeveralOperators * (healthy.whole + floor);
    if (item.difference.error <= expected && !check.Within())
      check = {item.difference.error, expected, Limit::kHealthyRun};
    return;
  }
  check = {check.error, limits::kEstimate * healthy.whole + floor, Limit::kHealthyRun};
  check.noise_free = check.expected;
  check.stray = metrics->typical_row_error > limits::kOneOperator * (healthy.typical_row + floor) ||
                metrics->worst_row_error > limits::kWorstRow * (healthy.worst_row + floor);
}

void Expectation::Accept(size_t op, const Difference& difference) {
  if (independent() || !std::isfinite(difference.error)) return;
  // Between saved tensors nothing can be replayed, so only the precision bounds how far an error may creep.
  const bool saved = runs_.target.ops[op].kind == OpKind::kSaved;
  const double largest =
      saved ? std::min(limits::kLargestLevel / 2, limits::kLongestCreep * floor_) : limits::kLargestLevel;
  if (difference.error > largest && !saved) {
    std::erase_if(spikes_, [&](const Spike& spike) {
      return spike.error <= difference.error || spike.op + limits::kRecentOperators < op;
    });
    spikes_.push_back({op, difference.error});
  }
  const auto raise = [&](size_t kind, double error) {
    baselines_[kind] = std::max(baselines_[kind], std::min(error, largest));
  };
  if (const Metrics* metrics = difference.metrics) {
    raise(0, saved ? std::max<double>(difference.error, metrics->typical_row_error) : difference.error);
    worst_row_ = metrics->worst_row_error;
  }
  for (size_t i = 0; i < kStatisticCount; ++i) raise(kKindOf[i], difference.statistic_errors[i]);
  if (runs_.target.ops[op].phase == Phase::kForward && difference.error > 0) forward_level_ = Level();
}

}  // namespace opdiff
