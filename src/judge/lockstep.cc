#include "judge/lockstep.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "diagnose/findings.h"
#include "judge/rules.h"

namespace opdiff {
namespace {

using Kind = Difference::Kind;

bool HoldsNonFinite(const Value& value) {
  const double largest = value.statistics[kMax].Number().value_or(0);
  return std::isnan(largest) || largest == INFINITY;
}

}  // namespace

LockstepRules::LockstepRules(Walk& walk) : walk_(walk) {
  for (const Magnified& magnified : walk.evidence().magnified) magnified_.try_emplace(magnified.pair, &magnified);
}

// An input was made by the code of the module around it.
uint32_t LockstepRules::CulpritOf(const MeasuredPair& item) const {
  const MeasuredRuns& runs = walk_.runs();
  if (const auto maker = walk_.evidence().makers.find(item.index); maker != walk_.evidence().makers.end())
    return maker->second;
  if (item.value().role != Role::kInput) return item.value().op;
  for (uint32_t above = walk_.op().parent; above != kNoIndex; above = runs.target.ops[above].parent) {
    if (runs.pairing.ops[above].Paired()) return above;
  }
  return item.value().op;
}

// Some errors do pass a boundary: through a tensor that could not be replaced, a cache, or a module's saved tensors.
bool LockstepRules::Inherits(const MeasuredPair& item, uint32_t culprit) const {
  const Operator& op = walk_.runs().target.ops[culprit];
  if (blamed_.empty()) return false;
  if (lost_shape_ || wrong_.contains(item.Content()) || (op.kind == OpKind::kModule && blamed_.contains(op.stem)))
    return true;
  if (has_nonfinite_ && (item.kind() == Kind::kNonFinite || std::ranges::any_of(op.values, HoldsNonFinite)))
    return true;
  return walk_.op().parent == kNoIndex && (IsCached(item.value()) || Contains(item.value().slot, "aux_loss"));
}

void LockstepRules::NoteBlamed(const Operator& op) {
  blamed_.insert(op.kind == OpKind::kCall && op.parent != kNoIndex ? walk_.runs().target.ops[op.parent].stem : op.stem);
}

Assessment LockstepRules::Blame(const MeasuredPair& item, const LimitCheck& check, Fault fault) {
  if (fault.op == kNoIndex) fault.op = CulpritOf(item);
  if (fault.cause != Cause::kWeight && Inherits(item, fault.op)) return check.As(kInherited);
  NoteBlamed(walk_.runs().target.ops[fault.op]);
  if (item.difference.metrics != nullptr) wrong_.insert(item.Content());
  has_nonfinite_ = has_nonfinite_ || item.kind() == Kind::kNonFinite;
  return walk_.Report(item, check, std::move(fault));
}

Assessment LockstepRules::JudgeWeight(const MeasuredPair& item) {
  const LimitCheck check = walk_.expectation().OfWeight(item);
  if (item.Gradual() && check.Within()) return check.As(State::kRounding);
  if (item.difference.metrics != nullptr && wrong_.contains(item.Content())) return check.As(kInherited);
  return Blame(item, check, {Cause::kWeight, item.value().op});
}

// A mask, or a table of positions, may be handed on in any form, and the next boundary shows whether it does the same.
// The tensor that a module works on may not, nor may a result of the model.
Assessment LockstepRules::JudgeOtherForm(const MeasuredPair& item) {
  const Value& value = item.value();
  const bool is_result = value.role == Role::kOutput && walk_.op().parent == kNoIndex;
  const bool is_main =
      &value == FirstTensor(walk_.op(), value.role) && item.kind() == Kind::kSize && HoldsFloats(value);
  if (!is_result && !is_main) return {.state = State::kIgnored, .reason = Reason::kOtherForm};
  if (item.kind() == Kind::kSkipped) return {.state = State::kNotCompared};
  const Assessment assessment = Blame(item, kNoLimit, {Cause::kShape});
  lost_shape_ = true;
  return assessment;
}

Assessment LockstepRules::JudgeSound(const MeasuredPair& item, const LimitCheck& check) {
  const Metrics& metrics = *item.difference.metrics;
  const bool forward = walk_.op().phase == Phase::kForward;
  const auto magnified = magnified_.find(item.index);
  if (magnified != magnified_.end() && !magnified->second->explained && !excuses_) {
    const Magnified& found = *magnified->second;
    return Blame(item, kNoLimit, {.cause = Cause::kPrecision, .ruined = item.index, .ruined_error = found.error});
  }
  if (item.kind() == Kind::kIdentical) return {.state = State::kIdentical};
  const bool underflows = Underflow(item.value().dtype(), GoldenRms(item.pair, item.difference)) >= limits::kRuined;
  if (!forward && underflows && check.error > limits::kRuined && item.value().shape().size() > 1 && blamed_.empty() &&
      metrics.target_norm < limits::kEstimate * metrics.golden_norm)
    return Blame(item, kNoLimit, {.cause = Cause::kPrecision, .ruined = item.index, .ruined_error = check.error});
  const std::optional<double> gain = item.Gradual() ? GainOf(&metrics) : std::nullopt;
  if (forward && gain && walk_.op().kind == OpKind::kModule) {
    Drift& drift = drifts_[{walk_.op().type, item.value().role == Role::kOutput ? "" : item.value().slot}];
    drift.sum += *gain;
    drift.variance += std::pow(check.expected / 2, 2);
    if (std::abs(drift.sum) > std::max(limits::kLeastDrift, limits::kDriftDeviations * std::sqrt(drift.variance))) {
      drift = {};
      return Blame(item, check, {.cause = Cause::kUndumpedCode, .symptom = Symptom::kDrift});
    }
  }
  return check.As(State::kRounding, Reason::kOwnError);
}

Assessment LockstepRules::Judge(const MeasuredPair& item) {
  const Replay* replay = walk_.evidence().ReplayOf(item.index);
  const Operator& op = walk_.op();
  if (!item.pair.Paired()) {
    const bool is_new = op.parent == kNoIndex || !blamed_.contains(walk_.runs().target.ops[op.parent].stem);
    return replay != nullptr && replay->Failed() && is_new ? Blame(item, kNoLimit, {})
                                                           : Assessment{.state = State::kTargetOnly};
  }
  if (item.kind() == Kind::kScalar) {
    const Assessment assessment = JudgeScalar(item, false, walk_);
    if (assessment.state == State::kFaulty) NoteBlamed(op);
    return assessment;
  }
  const bool is_weight = item.value().role == Role::kParameter;
  if (item.kind() == Kind::kSkipped && (item.value().file.empty() || item.difference.skip == Skip::kUnreadable))
    return {.state = State::kNotCompared};
  if (item.kind() == Kind::kIdentical && (is_weight || item.difference.metrics == nullptr))
    return {.state = State::kIdentical};
  if (is_weight) return JudgeWeight(item);
  if (item.difference.metrics == nullptr) return JudgeOtherForm(item);
  const LimitCheck check{item.difference.error, replay != nullptr ? replay->limit : 0, Limit::kTrial};
  if (replay == nullptr || !replay->Failed()) return JudgeSound(item, check);

  if (const ValuePair* argument = walk_.suspect();
      argument != nullptr && item.value().role == Role::kOutput && !Inherits(item, item.value().op)) {
    walk_.ReportEarlier(MeasuredPair(walk_.runs(), *argument), kNoLimit, {Cause::kArgument});
    NoteBlamed(op);
    return check.As(kInherited);
  }
  if (op.IsWeight(item.value())) return JudgeWeight(item);
  if (op.kind == OpKind::kCall && !LoneArguments(walk_.runs().pairing, walk_.pair()).empty())
    return Blame(item, check, {.cause = Cause::kArgument, .symptom = Symptom::kLoneArgument});
  const uint32_t culprit = CulpritOf(item);
  const Cause cause = item.value().role == Role::kInput
                          ? (culprit == item.value().op ? Cause::kInputData : Cause::kUndumpedCode)
                      : op.DrawsNumbers()       ? Cause::kRandomness
                      : walk_.record().encloses ? Cause::kUndumpedCode
                                                : Cause::kKernel;
  return Blame(item, check, {cause, culprit});
}

void LockstepRules::Excuse(const MeasuredPair& item) {
  const Replay* replay = walk_.evidence().ReplayOf(item.index);
  excuses_ = excuses_ || (replay != nullptr ? replay->Failed()
                                            : item.pair.Paired() && item.kind() != Kind::kIdentical &&
                                                  !walk_.expectation().OfWeight(item).Within());
}

// With no fault before it, a ruined result is put down to the tensor that rounding has moved most. Rows that a tipped
// route has moved do not ruin it, unless that tensor is notably off by itself; and if it is ruined, less will do.
void LockstepRules::Close() {
  const std::vector<Magnified>& all = walk_.evidence().magnified;
  if (all.empty() || walk_.HasFault() || excuses_) return;
  const Magnified& most = *std::ranges::max_element(all, {}, &Magnified::error);
  const double error =
      most.error > limits::kNotable ? most.output_error : std::min(most.output_error, most.output_row_error);
  if (error > (most.error > limits::kRuined ? limits::kNotable : limits::kRuined)) {
    walk_.Overrule({.cause = Cause::kPrecision,
                    .pair = most.pair,
                    .ruined = most.output,
                    .ruined_error = most.output_error,
                    .error = most.error});
  }
}

}  // namespace opdiff
