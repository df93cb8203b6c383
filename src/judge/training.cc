#include "judge/training.h"

#include <algorithm>
#include <cmath>

#include "base/hash.h"
#include "judge/limits.h"

namespace opdiff {
namespace {

// The errors of a step's gradients.
class GradientErrors {
 public:
  explicit GradientErrors(const MeasuredRuns& runs) {
    std::vector<double> errors[2];  // Of the forward and the backward pass.
    for (const ValuePair& pair : runs.pairing.values) {
      if (!pair.Paired() || !HoldsFloats(*pair.target)) continue;
      const Operator& op = runs.target.OperatorOf(*pair.target);
      if (op.phase != Phase::kParameterGradient && pair.target->role != Role::kOutput) continue;
      const MeasuredPair item(runs, pair);
      const double error = std::max(item.difference.error, item.TypicalError());
      errors[op.phase == Phase::kForward ? 0 : 1].push_back(error);
      if (op.phase != Phase::kParameterGradient) continue;
      double& known = by_weight_[{op.stem, pair.target->slot}];
      known = std::max(known, error);
    }
    typical_ = limits::kSeveralOperators * Median(errors[errors[1].empty() ? 0 : 1]);
  }

  // It is not known for a call's weight, or if the backward pass was not recorded.
  std::optional<double> Of(const Operator& op, const Value& weight) const {
    const auto own = by_weight_.find({op.stem, weight.slot});
    return own != by_weight_.end() ? std::optional(own->second) : std::nullopt;
  }
  // A generous guess for those.
  double typical() const { return typical_; }

 private:
  std::map<std::pair<std::string_view, std::string_view>, double> by_weight_;
  double typical_ = 0;
};

double LargestChange(const std::vector<float>& before, const std::vector<float>& after) {
  double largest = 0;
  for (size_t i = 0; i < after.size(); ++i) largest = std::max<double>(largest, std::abs(after[i] - before[i]));
  return largest;
}

// How the changes of some elements compare with the golden's. Only those count that rounding the weights cannot hide.
// Rounding turns a few of Adam's steps around, so it is the majority that decides.
class Changes {
 public:
  void Add(const WeightSample& before, const WeightSample& after, double rounding, double tolerance) {
    for (size_t i = 0; i < after.target.size(); ++i) {
      const double own = double{after.target[i]} - before.target[i];
      const double right = double{after.golden[i]} - before.golden[i];
      const double hidden = 2 * rounding * std::max(std::abs(before.golden[i]), std::abs(after.golden[i]));
      if (!(std::max(std::abs(own), std::abs(right)) > 2 * hidden) || !std::isfinite(own + right)) continue;
      ratios_.push_back(right == 0 ? INFINITY : own / right);
      if (std::abs(own - right) > tolerance * std::abs(right) + hidden) ++(ratios_.back() > 1 ? longer_ : shorter_);
    }
  }

  // The typical ratio, if most are too long or most too short.
  std::optional<double> Factor() const {
    return AreMost(std::max(longer_, shorter_)) ? std::optional(Median(ratios_)) : std::nullopt;
  }
  bool MostDiffer() const { return AreMost(longer_ + shorter_); }

 private:
  bool AreMost(size_t count) const { return count >= limits::kFewestChanges && 2 * count > ratios_.size(); }

  std::vector<double> ratios_;
  size_t longer_ = 0;
  size_t shorter_ = 0;
};

}  // namespace

Training::Training(const MeasuredRuns& runs, const Evidence& evidence, const History& history) {
  if (evidence.weights.empty() || evidence.quantization_noise > 0) return;
  const GradientErrors gradients(runs);
  const bool tipped = history.taint && IsTipped(*history.taint);
  const int64_t steps = runs.id.step.value_or(0) - history.step.value_or(0);
  const bool by_elements = runs.measurements.basis == Detail::kElements;
  Changes all;
  for (const WeightSample& sample : evidence.weights) {
    const ValuePair& pair = runs.pairing.values[sample.pair];
    const uint64_t name = Mix(0, runs.target.NameOf(*pair.target));
    const std::optional<double> own_error = gradients.Of(runs.target.OperatorOf(*pair.target), *pair.target);
    const bool is_matrix = pair.target->shape().size() > 1;
    const auto earlier = history.weights.find(name);
    const double earlier_error = earlier != history.weights.end() ? earlier->second.gradient_error : 0;
    const double largest_error = std::max(earlier_error, own_error.value_or(gradients.typical()));
    if (sample.target.size() != sample.golden.size()) continue;
    History::Weight& weight = weights_[name] = {sample, 0, largest_error};
    if (earlier == history.weights.end() || earlier->second.sample.target.size() != sample.target.size()) continue;
    moved_ = moved_ || earlier->second.sample.golden != sample.golden;
    weight.path = earlier->second.path + LargestChange(earlier->second.sample.target, sample.target) +
                  LargestChange(earlier->second.sample.golden, sample.golden);
    if (!is_matrix) paths_[sample.pair] = weight.path;
    if (history.taint && !tipped) continue;

    // Of the gradients in steps that were not recorded, only this step's can tell.
    const double error = (steps > 1 ? largest_error : earlier_error) * (by_elements ? 1 : limits::kSeveralOperators);
    const double roundoff =
        std::max({UnitRoundoff(*pair.target->dtype()), UnitRoundoff(pair.golden->dtype().value_or(DType::kFloat32)),
                  UnitRoundoff(DType::kFloat32), evidence.stated_floor});
    const double rounding = static_cast<double>(steps) * roundoff;
    const double tolerance = limits::kOneOperator * (error + roundoff);
    if (is_matrix)
      all.Add(earlier->second.sample, sample, rounding,
              std::max(limits::kLeastDrift, error + limits::kOneOperator * roundoff));
    Changes own;
    own.Add(earlier->second.sample, sample, rounding,
            std::max(limits::kNotable, limits::kSeveralOperators * tolerance));
    // A bias's gradient may be zero in theory, and a tipped route leaves an expert with other tokens. Only the
    // weight's own gradient would show those.
    if ((own_error || (is_matrix && !tipped)) && own.MostDiffer())
      by_pair_[sample.pair] = own.Factor().value_or(kUnknown);
  }
  of_all_ = all.Factor();
}

bool Training::StaysOnPath(const MeasuredPair& weight) const {
  const auto path = paths_.find(weight.index);
  if (path == paths_.end()) return false;
  const auto apart = [&](Statistic which) {
    return std::abs(weight.pair.target->statistics[which].Number().value_or(0) -
                    weight.pair.golden->statistics[which].Number().value_or(0));
  };
  return (weight.difference.metrics != nullptr ? RmsDistance(weight) : std::max(apart(kMax), apart(kMin))) <=
         path->second;
}

std::optional<double> Training::OtherStep(uint32_t pair) const {
  return of_all_ || !by_pair_.contains(pair) ? of_all_ : by_pair_.at(pair);
}

std::vector<Fault> LoneGradients(const MeasuredRuns& runs) {
  const auto is_gradient = [](const OpPair& op) { return op.Either().phase == Phase::kParameterGradient; };
  if (std::ranges::none_of(runs.pairing.ops, [&](const OpPair& op) { return op.Paired() && is_gradient(op); }) ||
      !runs.target.gaps.empty() || !runs.golden.gaps.empty())
    return {};
  std::map<std::string_view, const Operator*> modules[2];  // By each side's stem: the target's forward record.
  for (const OpPair& op : runs.pairing.ops) {
    if (!op.Paired() || op.target->kind != OpKind::kModule || op.target->phase != Phase::kForward ||
        op.target->values.empty())
      continue;
    modules[0].try_emplace(op.target->stem, op.target);
    modules[1].try_emplace(op.golden->stem, op.target);
  }
  std::vector<Fault> lone;
  for (const OpPair& op : runs.pairing.ops) {
    // Joining ranks leaves a gradient unpaired if it is each rank's own.
    if (!is_gradient(op) || (op.Paired() && (runs.target.sharding || runs.golden.sharding))) continue;
    for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
      const auto& own = modules[pair.target != nullptr ? 0 : 1];
      const auto module = own.find(pair.target != nullptr ? op.target->stem : op.golden->stem);
      if (pair.Paired() || !pair.HasTensor() || module == own.end()) continue;
      const Value* weight = module->second->Find(Role::kParameter, pair.Either().slot);
      lone.push_back({.cause = Cause::kWeight,
                      .symptom = pair.target != nullptr ? Symptom::kExtraGradient : Symptom::kNoGradient,
                      .pair = static_cast<uint32_t>(
                          runs.pairing.IndexOf(weight != nullptr ? *weight : module->second->values.back()))});
    }
  }
  std::ranges::stable_sort(lone, std::greater<>(), &Fault::pair);
  return lone;
}

}  // namespace opdiff
