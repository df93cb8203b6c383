// The part of the walk that reports faults: at a value, and at the end for outputs that are far off.

#include <algorithm>
#include <cmath>

#include "judge/limits.h"
#include "judge/walk.h"
#include "run/operators.h"

namespace opdiff {
namespace {

using Kind = Difference::Kind;

// What another rank delivers brings that rank's rounding, of which one run knows nothing. Such a fault is left for
// JudgeAcrossRanks to settle; meanwhile its value passes, and what follows is judged against it.
bool MayBringRounding(const Fault& fault, std::optional<int64_t> rank, const Evidence& evidence) {
  // Where communications are not recorded, a later stage of a pipeline shows only as a rank with inexact inputs.
  const bool enters = fault.cause == Cause::kInputData && rank > 0;
  return rank && (fault.communicates || enters) && fault.cause != Cause::kTolerance && fault.replay == nullptr &&
         fault.error <= std::min(limits::kLargestLevel, limits::kLongestCreep * Floor(evidence.precision));
}

bool Encloses(const Run& run, size_t module, size_t op) {
  for (uint32_t above = run.ops[op].parent; above != kNoIndex; above = run.ops[above].parent) {
    if (above == module) return true;
  }
  return false;
}

double ErrorOf(const Difference& difference) {
  return difference.kind == Kind::kNumeric || difference.kind == Kind::kNonFinite ? difference.error : kUnknown;
}

}  // namespace

// An operator's own evidence stands, unless what the ranks show lies inside it.
const RankFault* Walk::RankFaultBehind(const Fault& fault) const {
  if (fault.cause != Cause::kKernel && fault.cause != Cause::kUndumpedCode && fault.cause != Cause::kInputData)
    return nullptr;
  const Value& value = *runs_.pairing.values[fault.pair].target;
  const RankFault* first = nullptr;
  for (const RankFault& shown : evidence_.rank_faults) {
    const bool near = shown.op < value.op && value.op - shown.op <= limits::kNearOperators &&
                      (value.role == Role::kInput || (shown.of_weight && fault.replay == nullptr));
    const bool explains = shown.op == value.op || near || Encloses(runs_.target, value.op, shown.op);
    if (explains && (first == nullptr || shown.op < first->op)) first = &shown;
  }
  return first;
}

Assessment Walk::Report(const MeasuredPair& item, const LimitCheck& check, Fault fault) {
  if (fault.op == kNoIndex) fault.op = static_cast<uint32_t>(op_);
  if (records_[fault.op].blamed && fault.cause != Cause::kWeight && op().kind != OpKind::kSaved)
    return check.As(kInherited);
  const bool misshapen = item.kind() == Kind::kSize || item.kind() == Kind::kType;
  if (misshapen && fault.cause != Cause::kWeight && fault.cause != Cause::kInputData) fault.cause = Cause::kShape;
  if (item.kind() == Kind::kType && op().phase != Phase::kForward) fault.symptom = Symptom::kNoGradient;
  fault.pair = item.index;
  if (fault.symptom != Symptom::kFlatOrder) fault.error = ErrorOf(item.difference);
  if (fault.ruined == item.index) fault.error = fault.ruined_error;
  fault.expected_error = item.Discrete() ? 0 : check.expected;
  // What a receive delivers shows only in the input of its first user.
  const bool may_be_received =
      fault.cause == Cause::kInputData || (fault.cause == Cause::kUndumpedCode && item.value().role == Role::kInput);
  for (size_t at = may_be_received ? op_ - std::min(op_, limits::kReceiveOperators) : op_;
       at <= op_ && !runs_.target.sharding; ++at)
    fault.communicates = fault.communicates || runs_.target.ops[at].Has(Trait::kCommunicates);
  if (evidence().in_lockstep || evidence().alone) {
    fault.input_error = item.value().role == Role::kOutput && item.pair.Paired() ? 0 : kUnknown;
  } else if (item.value().role == Role::kOutput && item.value().op == op_) {
    fault.input_error = record().input_error;
    fault.inputs_inherit =
        received_.Wrong() || (received_.fault && received_.error > received_.level + received_.floor);
  }
  const Replay* replay = evidence().ReplayOf(item.index);
  if (replay != nullptr && replay->Failed() && fault.symptom != Symptom::kOverflow) fault.replay = replay;
  if (fault.replay != nullptr || fault.cause != Cause::kKernel) fault.unchecked.clear();
  std::erase(fault.unchecked, fault.op);
  fault.of_ranks = RankFaultBehind(fault);
  if (fault.of_ranks != nullptr && fault.of_ranks->op != fault.op) {
    fault.op = static_cast<uint32_t>(fault.of_ranks->op);
    fault.cause = fault.of_ranks->of_weight ? Cause::kWeight : Cause::kKernel;
  }
  const Fault& reported = judgement_.faults.emplace_back(std::move(fault));
  if (item.Gradual() && MayBringRounding(reported, runs_.id.rank, evidence())) return Accept(item, check);
  // In lockstep, the modules around a culprit answer only for their own code.
  const bool encloses_fault = !evidence().in_lockstep;
  for (size_t at = encloses_fault ? op_ : reported.op; at != kNoIndex;
       at = encloses_fault ? runs_.target.ops[at].parent : kNoIndex)
    records_[at].blamed = records_[at].tainted = true;
  received_.Join({.fault = kInherited});
  if (!edges_.order() && !compiled()) edges_.Taint({.fault = kInherited});
  Assessment faulty = check.As(State::kFaulty);
  faulty.expected_error = reported.expected_error;
  return faulty;
}

void Walk::ReportEarlier(const MeasuredPair& item, const LimitCheck& check, Fault fault) {
  fault.op = item.value().op;
  if (reported_.insert(item.index).second) judgement_.values[item.index] = Report(item, check, std::move(fault));
}

void Walk::Overrule(Fault fault) {
  if (std::exchange(judgement_.values[fault.pair].state, State::kFaulty) == State::kFaulty) return;
  fault.op = runs_.pairing.values[fault.pair].target->op;
  std::vector<Fault>& faults = judgement_.faults;
  const auto later = std::ranges::find_if(faults, [&](const Fault& other) { return other.pair > fault.pair; });
  faults.insert(later, std::move(fault));
  edges_.Taint({.fault = kInherited});
}

// One break in the graph leaves many weights without a gradient, and changes the gradients of those before it.
void Walk::ReportLoneGradients() {
  bool found = false;
  for (Fault& fault : LoneGradients(runs_)) {
    const State state = judgement_.values[fault.pair].state;
    if (state == State::kIgnored && judgement_.values[fault.pair].reason == Reason::kByUser) continue;
    if (state != State::kFaulty && !std::exchange(found, true)) Overrule(std::move(fault));
  }
}

void Walk::ReportPrecision(uint32_t narrow, uint32_t ruined) {
  const MeasuredPair item(runs_, runs_.pairing.values[narrow]);
  Overrule({.cause = Cause::kPrecision,
            .pair = narrow,
            .ruined = ruined,
            .ruined_error = DifferenceOf(runs_.pairing, runs_.measurements, ruined).error,
            .error = ErrorOf(item.difference),
            .input_error = records_[item.value().op].input_error});
}

// Some faults show in no pair of tensors, but among the ranks, or in a model that runs unwatched.
void Walk::ReportOwnEvidence() {
  for (const RankFault& shown : evidence_.rank_faults) {
    if (!shown.certain || std::ranges::count(judgement_.faults, shown.op, &Fault::op) > 0) continue;
    const size_t pair = runs_.pairing.IndexOf(*FirstTensor(runs_.target.ops[shown.op], Role::kOutput));
    Overrule({.symptom = shown.symptom, .pair = static_cast<uint32_t>(pair), .of_ranks = &shown});
  }
  for (const auto& [pair, error, limit] : evidence_.untouched) {
    Assessment& watched = judgement_.values[pair];
    const bool tolerated = watched.reason == Reason::kTolerance && error <= watched.expected_error;
    if (!judgement_.faults.empty() || watched.state > State::kRounding || tolerated) continue;
    watched = {limit, watched.state};
    Overrule({.symptom = Symptom::kOnlyUntouched, .pair = pair, .error = error, .expected_error = limit});
  }
}

bool Walk::IsLooseCall(const MeasuredPair& item) const {
  return !compiled() && op().kind == OpKind::kCall && op().parent == kNoIndex && item.difference.metrics != nullptr &&
         !expectation_.InOptimizer(op_);
}

// An error that a later operator has taken in is that operator's to account for, unless it gives just a number. What
// went through a view that was not dumped cannot be told from anything else that is notably off.
void Walk::TakeIn(const MeasuredPair& input) {
  const Value* output = FirstTensor(op(), Role::kOutput);
  if (ruined_.empty() || compiled() || op().phase != Phase::kForward || output == nullptr || !IsBroad(*output) ||
      !(input.difference.error > limits::kNotable))
    return;
  std::erase_if(ruined_, [&](const auto& ruined) {
    const MeasuredPair made(runs_, runs_.pairing.values[ruined.first]);
    return runs_.target.OperatorOf(made.value()).kind == OpKind::kCall &&
           (made.Content() == input.Content() || same_as_ == nullptr);
  });
}

bool Walk::IsEnd(const MeasuredPair& item) const {
  if (compiled()) return !used_[item.value().id];
  if (op().phase == Phase::kParameterGradient) return item.value().shape().size() > 1;
  return op().phase == Phase::kForward && op().kind != OpKind::kSaved &&
         (op_ == last_forward_op_ || (has_tree_ && op().kind == OpKind::kModule && op().parent == kNoIndex) ||
          IsLooseCall(item));
}

void Walk::AccountForEnd(const MeasuredPair& item, const Flow& flow) {
  const Reason reason = judgement_.values[item.index].reason;
  if (evidence().in_lockstep || flow.fault || reason == Reason::kZeroInTheory || reason == Reason::kTolerance) return;
  if (flow.moved != Moved::kNothing && coarse_choice_ != kNoIndex && item.difference.error > limits::kRuined) {
    ruined_.emplace_back(item.index, Flow{.growth = limits::kGrossGrowth, .magnifier = coarse_choice_});
    return;
  }
  // Once another token is chosen, all that follows it may differ.
  if (tipped_ && !routed_ && flow.moved == Moved::kRows && arriving_.moved_error > 0) return;
  const double error = flow.moved == Moved::kAll ? item.TypicalError() : flow.error;
  // The terms of one number, such as a sum of the outputs, may cancel to any degree.
  const bool telling =
      IsBroad(item.value()) || (compiled() && item.value().elements() > 1) || arriving_.error > limits::kRuined;
  if (error > limits::kRuined && telling) ruined_.emplace_back(item.index, flow);
  // A weight's gradient may cancel too, so it is in doubt only if the gradient that it was made from is.
  const bool lost = op().phase == Phase::kParameterGradient && error > limits::kWhollyDifferent &&
                    flow.moved == Moved::kNothing && last_gradient_.error > limits::kRuined &&
                    last_gradient_.doubted != kNoIndex;
  if (lost && !judgement_.unverified) judgement_.unverified = {last_gradient_.doubted, item.index};
}

History Walk::Close() {
  // A fault of an earlier step is in the weights, even where each seems within its limit.
  if (!ruined_.empty() && IsFault(EarlierFault())) ruined_.clear();
  for (const auto& [index, flow] : ruined_) {
    const Operator& last = runs_.target.OperatorOf(*runs_.pairing.values[index].target);
    // If each step on the way is shown to be rounding, the one that lost most needs a wider type.
    const bool all_rounding = flow.doubted == kNoIndex && last.phase == Phase::kForward;
    if (flow.magnifier != kNoIndex && (all_rounding || flow.growth >= limits::kGrossGrowth)) {
      if (index != flow.magnifier) judgement_.values[index].state = State::kInherited;
      ReportPrecision(flow.magnifier, index);
    } else if (last.phase == Phase::kForward && (!all_rounding || flow.moved == Moved::kNothing) &&
               !judgement_.unverified) {
      judgement_.unverified = {std::min(flow.doubted, index), index};
    }
  }
  ReportOwnEvidence();
  if (judgement_.Fails()) judgement_.unverified.reset();
  if (compiled() || edges_.order()) return {};  // Neither has a state from one run to the next.
  std::optional<Assessment> taint = edges_.run().fault;
  if (!taint && tipped_) taint = {.state = State::kRounding, .reason = Reason::kAfterCloseCall};
  const bool faulty_before = IsFault(history_.taint);
  return {runs_.id.step, std::max(history_.baseline, expectation_.baseline()),
          taint && !faulty_before ? taint : history_.taint, training_.TakeWeights()};
}

}  // namespace opdiff
