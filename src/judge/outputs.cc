// Judges what comes out of an operator.
#include <algorithm>
#include <cmath>

#include "diagnose/difference.h"
#include "diagnose/findings.h"
#include "judge/limits.h"
#include "judge/rules.h"
#include "measure/rows.h"
#include "run/operators.h"
#include "run/saved.h"

namespace opdiff {
namespace {

using Kind = Difference::Kind;

// A replay that the golden cannot vouch for counts only if what follows is off by about as much.
bool FailsReplay(const MeasuredPair& item, const Walk& walk, const BenignCases& benign) {
  const Replay* replay = walk.evidence().ReplayOf(item.index);
  if (replay == nullptr || !replay->Failed()) return false;
  // A backward kernel works from what its forward pass left, so a fault there excuses it.
  if (walk.forward_record() != nullptr && walk.forward_record()->blamed) return false;
  // After a fault, tensors of two implementations that are nearly equal may have paired the wrong way round.
  const Flow& from = walk.arriving();
  if (replay->reference == Reference::kGoldenFormula && from.fault && replay->error < limits::kOneOperator * from.error)
    return false;
  return replay->verified || benign.ErrorAfter() >= replay->error / limits::kOneOperator;
}

// A weight's gradient is a long sum of terms that mostly cancel.
bool IsWeightGradient(const MeasuredPair& item, const Walk& walk) {
  if (walk.op().phase != Phase::kBackward) return walk.op().phase == Phase::kParameterGradient;
  const Value* incoming = FirstTensor(walk.op(), Role::kInput);
  const bool summed = incoming != nullptr && item.value().shape().size() == 1 && incoming->shape().size() > 1;
  return summed || (walk.op().traits->weights != 0 && item.value().slot != "0");
}

// The root mean square error that the operator's kind makes of its inputs' errors.
double PassedOn(const MeasuredPair& item, const Walk& walk) {
  const std::vector<double>& gains = walk.evidence().gains;
  if (walk.op().phase != Phase::kForward || walk.record().encloses) return 0;
  return PassedOnError(walk.propagation(), walk.inputs(), gains.empty() ? 0 : gains[walk.index()],
                       walk.arriving().floor, GoldenRms(item.pair, item.difference));
}

LimitCheck CheckOutput(const MeasuredPair& item, const Walk& walk) {
  const OpRecord& record = walk.record();
  const Flow& from = walk.arriving();
  const bool backward = walk.op().phase != Phase::kForward;
  const double rms = GoldenRms(item.pair, item.difference);
  Allowance allowance{
      .several_operators = record.encloses || walk.opaque() || !from.unchecked.empty(),
      .input_error = walk.received().Wrong() ? 0 : walk.received().error,
      .of_kind = rms > 0 && !from.Wrong() && from.moved <= Moved::kRows ? PassedOn(item, walk) / rms : 0};
  const auto& magnifications = walk.evidence().magnifications;
  if (const auto found = magnifications.find(item.index); found != magnifications.end() && !from.Wrong()) {
    allowance.several_operators = true;
    allowance.of_kind = std::max(allowance.of_kind, found->second * (from.level + from.floor) - from.floor);
  }
  if (backward && record.encloses) allowance.jumps = limits::kUnseenGate;
  if (IsWeightGradient(item, walk)) {
    allowance.several_operators = true;
    allowance.jumps = item.difference.metrics == nullptr ? limits::kSeenGate : limits::kUnseenGate;
  }
  // The steps of a graph's quantization are fine, and their noise is in the level already.
  const bool steps =
      walk.op().Has(Trait::kSteps) && !(walk.compiled() && (walk.op().Has(Trait::kRecodes) || item.Discrete()));
  // Adam turns the sign of a small gradient into a whole step.
  if (backward ? walk.op().Has(Trait::kGate) : steps || walk.expectation().UpdatesWeights(walk.index()))
    allowance.jumps = limits::kSeenGate;
  return walk.CheckOf(item, allowance);
}

// Whether an earlier fault cannot account for the output. A norm can bring back an error that a few large elements hid,
// so where an operator's type tells what it is, only a sum or a product stands alone.
bool StandsAlone(const MeasuredPair& item, const LimitCheck& check, const Walk& walk) {
  const Flow& from = walk.arriving();
  if (!walk.compiled()) {
    // A part of a gradient may hold all of its error.
    if (walk.op().phase != Phase::kForward && from.error > 0)
      return !from.Wrong() && check.error > limits::kGrossGrowth * check.expected;
    const double level = item.difference.metrics != nullptr ? from.level + from.floor : walk.expectation().Level();
    return !from.Wrong() && (from.error <= level || check.error > limits::kOneOperator * check.expected);
  }
  const double rms = GoldenRms(item.pair, item.difference);
  if (walk.propagation() != Propagation::kAdditive && walk.propagation() != Propagation::kProduct) return false;
  if (!from.bounded || !from.unchecked.empty() || !(rms > 0)) return false;
  const double passed_on = PassedOn(item, walk) / rms;
  if (!from.Wrong() && passed_on > 0) return check.error > limits::kOneOperator * check.expected;
  return std::isfinite(check.error) &&
         check.error >
             limits::kGrossGrowth * std::max(limits::kOneOperator * std::max(from.error, passed_on), check.expected);
}

// A block of experts gives each token its row again, whatever it did with them on the way.
bool MustLineUp(const MeasuredPair& item, const Walk& walk) {
  const Value* input = FirstTensor(walk.op(), Role::kInput);
  return item.value().role == Role::kOutput && walk.op().kind == OpKind::kModule &&
         walk.op().phase == Phase::kForward && item.difference.metrics != nullptr && input != nullptr &&
         input->shape() == item.value().shape() && walk.inputs()[0].compared &&
         walk.inputs()[0].moved <= Moved::kRows && AmongExperts(walk.runs().target, walk.op());
}

// Whether a gradient may be of rows that a choice picked. Without modules, or after a choice of another kind than a
// route, such as of a token, any may.
bool IsAmongChosen(const MeasuredPair& item, const Walk& walk) {
  const Operator& forward = walk.forward_op();
  if (!walk.routed()) return true;
  if (!AmongExperts(walk.runs().target, forward)) return false;
  // So many tokens go to one expert or another that the gradient of all their weights together changes little.
  if (walk.op().phase == Phase::kParameterGradient) return item.value().shape().size() < 3;
  // The whole block gives each token its row again.
  const Value* tokens = FirstTensor(forward, Role::kInput);
  const bool is_block =
      forward.kind == OpKind::kModule &&
      (forward.parent == kNoIndex || !AmongExperts(walk.runs().target, walk.runs().target.ops[forward.parent]));
  return !is_block || tokens == nullptr || tokens->shape() != item.value().shape();
}

// Besides the rows whose route has changed, those may be far off that were so in the block's input.
bool FailsToLineUp(const MeasuredPair& item, const LimitCheck& check, const Walk& walk) {
  if (!MustLineUp(item, walk)) return false;
  const auto* input =
      walk.runs().measurements.Get<Metrics>(walk.runs().pairing.IndexOf(*FirstTensor(walk.op(), Role::kInput)));
  const bool countable = walk.moved_share() > 0 && input != nullptr && check.expected < kFarRow;
  return item.TypicalError() > check.expected ||
         (countable && item.difference.metrics->far_rows > limits::kEstimate * (walk.moved_share() + input->far_rows));
}

// What is at fault if the operator itself is.
Cause CauseOf(const MeasuredPair& item, const Walk& walk) {
  if (!walk.compiled()) return walk.op().DrawsNumbers() ? Cause::kRandomness : Cause::kKernel;
  // A compiled graph is for inference, where dropout does nothing.
  if (walk.op().Has(Trait::kRandom) && !walk.op().Has(Trait::kDropout)) return Cause::kRandomness;
  return walk.inputs().empty() && walk.evidence().ReplayOf(item.index) == nullptr ? Cause::kInputData : Cause::kKernel;
}

// The ways in which a right operator's output can be far off. `alone` says that its inputs seem sound.
std::optional<Assessment> AsBenign(const MeasuredPair& item, const LimitCheck& check, bool alone, Walk& walk,
                                   const BenignCases& benign) {
  if (walk.record().rearranged) return check.As(State::kIgnored, Reason::kOtherForm);
  // Statistics may hide a tipped choice in the inputs, but not one that makes so much more of the output.
  const Metrics* metrics = item.difference.metrics;
  const bool unrelated = metrics == nullptr && alone && walk.received().moved == Moved::kNothing &&
                         !walk.record().encloses && walk.op().phase == Phase::kForward;
  const Moved moved = unrelated ? Moved::kNothing : walk.arriving().moved;
  if (const auto tipped = AfterChoice(item, check, moved, walk)) return tipped;
  if (!walk.compiled()) return benign.Find(item, check);
  const bool zero_in_theory = item.Gradual() && metrics != nullptr && metrics->golden_norm == 0 &&
                              metrics->distance <= limits::kOneOperator * PassedOn(item, walk) *
                                                       std::sqrt(static_cast<double>(metrics->elements));
  return zero_in_theory ? std::optional(check.As(State::kRounding, Reason::kZeroInTheory)) : std::nullopt;
}

// Whether rounding can have tipped a choice in an operator that no replay has cleared.
bool MayHaveTipped(const MeasuredPair& item, const LimitCheck& check, const Walk& walk, const BenignCases& benign) {
  if (!walk.compiled()) return benign.CloseCall(item) && !FailsToLineUp(item, check, walk);
  const bool replayed = walk.evidence().ReplayOf(item.index) != nullptr;
  if (item.kind() == Kind::kSize)
    return walk.arriving().error > 0 && (walk.propagation() == Propagation::kSelecting || replayed);
  return item.Discrete() && !walk.HoldsCodes(item) && !replayed && benign.CloseCall(item);
}

// The module around the operator in hand, if the golden has it too.
uint32_t PairedParent(const Walk& walk) {
  const uint32_t parent = walk.op().parent;
  return parent != kNoIndex && walk.runs().pairing.ops[parent].Paired() ? parent : kNoIndex;
}

// How two forms of one attention differ before their softmax, if they do. What a row of padding sees does not matter,
// and rows that a choice has moved are keys to all the others.
Symptom OtherAttention(const MeasuredPair& item, const Walk& walk) {
  const auto found = walk.evidence().scores.find(item.index);
  const Flow& from = walk.arriving();
  if (found == walk.evidence().scores.end() || from.fault || from.moved > Moved::kRows) return Symptom::kNone;
  if (found->second.other_mask >
      walk.runs().measurements.padding.ShareAt(item.value().op) + Floor(DType::kFloat32) + found->second.sampling)
    return Symptom::kOtherMask;
  // Without the tree of modules, nothing tells what the fused call's own inputs came from.
  const double level = std::max(from.level, walk.has_tree() ? 0 : walk.expectation().baseline());
  const double error = level + std::max(from.floor, walk.evidence().stated_floor) + walk.evidence().quantization_noise;
  const double moved_error = walk.tipped() ? from.moved_error : 0;
  return found->second.error > limits::kOneOperator * (error + moved_error) ? Symptom::kOtherScores : Symptom::kNone;
}

// For an output beyond its limit, of an operator that computes rightly. That clears only the kernel: its error is
// rounding if all that it was given was compared, and agrees.
Assessment JudgeCleared(const MeasuredPair& item, const LimitCheck& check, Walk& walk) {
  // A runtime replays the golden's whole region, with its attributes.
  if (walk.compiled()) return walk.Accept(item, check, Reason::kReplayed);
  // An argument that one side leaves out may only spell its default, so the inputs' error gets a margin.
  if (walk.record().input_error == 0 || check.error > limits::kOneOperator * check.expected) {
    if (!LoneArguments(walk.runs().pairing, walk.pair()).empty())
      return walk.Report(item, check, {.cause = Cause::kArgument, .symptom = Symptom::kLoneArgument});
  }
  const bool alike =
      !walk.opaque() && !walk.received().Wrong() && walk.op().traits->type == walk.pair().golden->traits->type;
  if (alike || walk.op().phase != Phase::kForward) return walk.Accept(item, check, Reason::kReplayed);
  return walk.Report(item, check, {Cause::kUndumpedCode, PairedParent(walk)});
}

}  // namespace

bool WithinRounding(const MeasuredPair& item, const LimitCheck& check, const Walk& walk) {
  if (item.Gradual()) return check.Within();
  if (item.kind() != Kind::kNumeric || !walk.HoldsCodes(item)) return false;
  const Metrics* metrics = item.difference.metrics;
  const bool by_one = metrics != nullptr && metrics->max_absolute_error <= 1 &&
                      (walk.arriving().error > 0 || Floor(walk.evidence().precision) > 0) &&
                      metrics->differing <= 2 + metrics->elements / 4;
  return by_one || check.error <= check.expected;
}

std::optional<Assessment> AfterChoice(const MeasuredPair& item, const LimitCheck& check, Moved moved, Walk& walk) {
  if (moved == Moved::kNothing || !walk.RowsMoved(item) || walk.evidence().changed_alone.contains(item.index))
    return std::nullopt;
  if (item.Discrete() && (walk.tipped() || moved > Moved::kRows)) return walk.Tip(check, Moved::kIndices);
  if (item.Discrete()) {
    // Padded tokens may choose otherwise, and no others.
    const Metrics* chosen = item.difference.metrics;
    const double padded =
        walk.runs().measurements.padding.ShareAt(item.value().op) * static_cast<double>(item.value().elements());
    if (chosen == nullptr || static_cast<double>(chosen->differing) > padded) return std::nullopt;
    return walk.Tip(check, Moved::kIndices, Reason::kCloseCall);
  }
  if (item.kind() == Kind::kNonFinite) {
    // A choice may move the -inf of a mask, but makes no NaN.
    const bool masks = moved >= Moved::kIndices && item.value().statistics[kMax].Number().value_or(NAN) < INFINITY;
    return masks || !walk.received().finite ? std::optional(walk.Tip(check, Moved::kAll)) : std::nullopt;
  }
  // Padding alone changes no shape.
  const Metrics* metrics = item.difference.metrics;
  if (metrics == nullptr)
    return item.Gradual() || walk.tipped() ? std::optional(walk.Tip(check, Moved::kAll)) : std::nullopt;
  const bool forward = walk.op().phase == Phase::kForward;
  // Gradients flow back through the rows that the choice sorted, and only the experts' own are in that order.
  if (!forward && moved > Moved::kRows && !IsAmongChosen(item, walk)) moved = Moved::kRows;
  // The other rows must agree, unless the operator mixes rows. That spreads the error, and changes the norm little.
  const double moved_error = walk.arriving().moved_error;
  const bool others_agree =
      item.TypicalError() <= check.expected &&
      (moved > Moved::kRows ||
       check.error <= check.expected + limits::kGrossGrowth * std::max(moved_error, walk.edges().run().moved_error));
  const bool keeps_norm =
      !IsBroad(item.value()) || std::abs(metrics->target_norm / metrics->golden_norm - 1) <=
                                    check.noise_free + moved_error * moved_error + check.error * check.error / 2;
  const bool mixed =
      (walk.tipped() || !forward) && keeps_norm && check.error <= check.expected + limits::kEstimate * moved_error;
  if (FailsToLineUp(item, check, walk) && !(mixed && item.TypicalError() > check.expected)) return std::nullopt;
  if (others_agree || mixed) return walk.Tip(check, Moved::kRows);
  if (moved == Moved::kRows || MustLineUp(item, walk)) return std::nullopt;
  return walk.Tip(check, Moved::kAll);
}

Assessment Blame(const MeasuredPair& item, Cause cause, const LimitCheck& check, size_t culprit, Walk& walk) {
  const Flow& from = walk.arriving();
  if (from.overflow != nullptr) {
    walk.ReportEarlier(MeasuredPair(walk.runs(), *from.overflow), kNoLimit, {.symptom = Symptom::kOverflow});
    return check.As(State::kInherited);
  }
  if (from.choice != kNoIndex && MustLineUp(item, walk)) {
    walk.ReportPrecision(from.choice, item.index);
    return check.As(State::kInherited);
  }
  if (from.odd_constant != nullptr && walk.evidence().ReplayOf(item.index) == nullptr) {
    const MeasuredPair constant(walk.runs(), *from.odd_constant);
    walk.ReportEarlier(constant, walk.expectation().OfWeight(constant), {Cause::kWeight});
    return check.As(State::kInherited);
  }
  return walk.Report(item, check, {.cause = cause, .op = static_cast<uint32_t>(culprit), .unchecked = from.unchecked});
}

std::optional<Assessment> JudgeOverflow(const MeasuredPair& item, Walk& walk) {
  if (walk.evidence().overflows.empty()) return std::nullopt;
  const Overflow overflow = walk.evidence().OverflowOf(item.index);
  const Flow& from = walk.arriving();
  if (overflow.elements == 0 || !from.finite || walk.inputs().empty()) return std::nullopt;
  // Without a golden, the largest value may be meant, and a further output may be scratch memory.
  const bool measured = item.difference.metrics != nullptr;
  if (!measured && (overflow.nonfinite == 0 || item.value().slot != "0")) return std::nullopt;
  if (from.Wrong() && from.fault->state == State::kInherited) return measured ? from.fault : std::nullopt;
  const LimitCheck check = measured ? CheckOutput(item, walk) : kNoLimit;
  if (from.overflow != nullptr) return Blame(item, Cause::kKernel, check, walk.index(), walk);
  return walk.Report(item, check, {.symptom = Symptom::kOverflow});
}

Assessment JudgeOutput(const MeasuredPair& item, Walk& walk, const BenignCases& benign) {
  const LimitCheck check = CheckOutput(item, walk);
  const Cause cause = CauseOf(item, walk);
  // A module returns what a call in it has made.
  const std::optional<Assessment> seen =
      walk.op().kind == OpKind::kModule ? walk.SeenBefore(item, check) : std::nullopt;

  // Whether an overflow is this operator's doing, or harmless, is settled below.
  const bool answerable =
      item.kind() != Kind::kNonFinite || walk.compiled() || (walk.received().finite && !benign.Find(item, check));
  if (answerable && FailsReplay(item, walk, benign) && !(IsFault(seen)))
    return Blame(item, cause, check, walk.index(), walk);
  if (const Symptom symptom = OtherAttention(item, walk); symptom != Symptom::kNone) {
    // Two fused calls differ in what they were given.
    const bool are_calls = walk.pair().reason < PairReason::kFused;
    return walk.Report(
        item, kNoLimit,
        {are_calls ? Cause::kArgument : Cause::kUndumpedCode, are_calls ? kNoIndex : PairedParent(walk), symptom});
  }
  if (seen && walk.record().encloses && !(IsTipped(*seen) && FailsToLineUp(item, check, walk))) return *seen;
  if (WithinRounding(item, check, walk))
    return walk.Drifts(item) ? walk.Report(item, check, {cause}) : walk.Accept(item, check);

  // It is beyond rounding. Does something earlier account for that?
  const Replay* replay = walk.evidence().ReplayOf(item.index);
  const bool cleared = replay != nullptr && !replay->Failed() && item.kind() == Kind::kNumeric;
  const bool alone = !cleared && StandsAlone(item, check, walk);
  if (const auto inherited = alone ? std::nullopt : walk.Inherited(item, check)) return *inherited;
  if (seen && !IsTipped(*seen) && walk.record().input_error > 0) return *seen;
  if (const auto excused = AsBenign(item, check, alone, walk, benign)) return *excused;

  if (walk.suspect() != nullptr) {
    walk.ReportEarlier(MeasuredPair(walk.runs(), *walk.suspect()), kNoLimit, {Cause::kArgument});
    return check.As(State::kInherited);
  }
  const bool is_vague = item.difference.metrics == nullptr || item.value().shape().size() < 2;
  if (item.Gradual() && is_vague && walk.record().input_error > 0 && walk.expectation().UpdatesWeights(walk.index()))
    return check.As(State::kRounding, Reason::kInOptimizer);
  if (cleared && !item.Discrete()) return JudgeCleared(item, check, walk);
  if (cause != Cause::kRandomness && (cleared || MayHaveTipped(item, check, walk, benign))) {
    const bool few_rows = item.difference.metrics != nullptr && item.TypicalError() <= check.expected;
    const Moved moved = few_rows ? Moved::kRows : Moved::kAll;
    return walk.Tip(check, item.Discrete() ? Moved::kIndices : moved, Reason::kCloseCall);
  }
  const bool in_own_code = cause == Cause::kKernel && walk.record().encloses;
  return Blame(item, in_own_code ? Cause::kUndumpedCode : cause, check, walk.index(), walk);
}

Assessment JudgeSaved(const MeasuredPair& item, Walk& walk) {
  const bool independent = walk.expectation().independent();
  const LimitCheck check =
      (independent && NamesWeight(walk.op().name)) || walk.evidence().format_limits.contains(item.index)
          ? walk.expectation().OfWeight(item)
          : walk.CheckOf(item, {.several_operators = !independent});
  if (item.Gradual() && check.Within()) return walk.Accept(item, check);
  const std::optional<Assessment> inherited = walk.Inherited(item, check);
  return inherited ? *inherited : walk.Report(item, check, {Cause::kTensor});
}

Assessment JudgeUnpaired(const MeasuredPair& item, Walk& walk, const BenignCases& benign) {
  return FailsReplay(item, walk, benign) ? walk.Report(item, kNoLimit, {Cause::kKernel})
                                         : Assessment{.state = State::kTargetOnly};
}

}  // namespace opdiff
