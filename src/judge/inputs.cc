// Judges what goes into an operator.
#include <algorithm>
#include <cmath>

#include "judge/limits.h"
#include "judge/rules.h"
#include "run/operators.h"

namespace opdiff {
namespace {

using Kind = Difference::Kind;

bool MeantToDiffer(const Value& target, const Value& golden) {
  const auto masks = [](const Value& value) {
    return value.role == Role::kInput && value.scalar.Number().value_or(0) <= kShallowMask;
  };
  return IsPlacement(target) || IsPlacement(golden) || (masks(target) && masks(golden));
}

bool IsLiteral(const Scalar& scalar) { return scalar.ToString().size() <= limits::kLiteralCharacters; }

// The module's own record of the same tensor, or null.
const ValuePair* Find(const MeasuredRuns& runs, uint32_t module, Role role, const MeasuredPair& item) {
  for (const ValuePair& pair : runs.pairing.ValuesOf(runs.pairing.ops[module])) {
    const bool is_alike = pair.Paired() && pair.target->role == role && pair.target->IsTensor();
    if (is_alike && MeasuredPair(runs, pair).Content() == item.Content()) return &pair;
  }
  return nullptr;
}

struct Origin {
  uint32_t maker = kNoIndex;  // The innermost module that does not itself receive the tensor: its own code made it.
  bool from_outside = false;
  const ValuePair* stored = nullptr;  // Or else it is this one of that module's weights.
};

Origin OriginOf(const MeasuredPair& item, const Walk& walk) {
  const MeasuredRuns& runs = walk.runs();
  const std::vector<Operator>& ops = runs.target.ops;
  auto outermost = static_cast<uint32_t>(walk.index());
  for (uint32_t above = walk.op().parent; above != kNoIndex; outermost = above, above = ops[above].parent) {
    if (runs.pairing.ops[above].Paired() && Find(runs, above, Role::kInput, item) == nullptr)
      return {above, !walk.seen_output(), Find(runs, above, Role::kParameter, item)};
  }
  return {kNoIndex, !walk.seen_output() || item.Discrete() || outermost == RootOf(runs.target)};
}

// Whether a tensor was right when its producer made it, and has since changed in the target alone.
bool WasOverwritten(const MeasuredPair& item, const Walk& walk) {
  const uint32_t producer = walk.edges().ProducerOf(item.value());
  if (producer == kNoIndex || !walk.runs().pairing.values[producer].Paired() || !IsSound(walk.AssessmentOf(producer)))
    return false;
  const MeasuredPair made(walk.runs(), walk.runs().pairing.values[producer]);
  if (made.pair.other_layout) return false;
  const Value& then = *made.pair.golden;
  const Value& now = *item.pair.golden;
  const double padded_error = made.difference.metrics != nullptr ? made.difference.metrics->padded_error : 0;
  return !(item.difference.error <= limits::kOneOperator * std::max(made.difference.error, padded_error)) &&
         then.HasStatistics() && then.elements() == now.elements() && then.statistics[kMax] == now.statistics[kMax] &&
         then.statistics[kMin] == now.statistics[kMin];
}

// What went wrong in an earlier step is in this step's weights, and in any input that it generated.
// A close call only nudges them.
bool CarriesOver(const MeasuredPair& item, const Walk& walk, bool is_weight) {
  const std::optional<Assessment>& taint = walk.EarlierFault();
  if (!taint || taint->state == State::kInherited) return taint.has_value();
  return item.kind() != Kind::kNonFinite &&
         !(is_weight && item.value().shape().size() > 1 && !(item.difference.error < limits::kWhollyDifferent));
}

// What a weight gets if it is no further off than training with rounded gradients can have taken it.
std::optional<Assessment> AsTrained(const MeasuredPair& weight, const Walk& walk) {
  if (!weight.Gradual() || walk.training().OtherStep(weight.index)) return std::nullopt;
  const LimitCheck check = walk.expectation().OfWeight(weight);
  if (check.limit == Limit::kTraining && check.Within()) return check.As(State::kRounding);
  if (!walk.training().StaysOnPath(weight)) return std::nullopt;
  return Assessment{weight.difference.error, State::kRounding, Reason::kNone, Limit::kTraining};
}

// A compiled graph says which operator made each input.
Assessment BlameProducer(const MeasuredPair& item, const LimitCheck& check, Walk& walk) {
  const uint32_t producer = walk.edges().ProducerOf(item.value());
  const Flow& from = walk.arriving();
  if (producer == kNoIndex || (!from.compared && from.unchecked.empty()))
    return walk.Report(item, check, {Cause::kInputData});
  // If it was right when it was made, something wrote over it.
  if (from.unchecked.empty()) return walk.Report(item, check, {Cause::kUndumpedCode});
  return Blame(item, Cause::kKernel, check, walk.runs().pairing.values[producer].target->op, walk);
}

}  // namespace

Assessment JudgeScalar(const MeasuredPair& item, bool exactly, Walk& walk) {
  const Scalar& target = item.value().scalar;
  const Scalar& golden = item.pair.golden->scalar;
  if (MeantToDiffer(item.value(), *item.pair.golden) || walk.op().traits->type != walk.pair().golden->traits->type)
    return {.state = State::kIgnored, .reason = Reason::kOtherForm};
  // A scalar has no edge, so it may come from anything before it.
  const Flow& before = walk.Before();
  const bool floats = target.type() == Scalar::Type::kFloat && golden.type() == Scalar::Type::kFloat;
  const bool setting = floats && item.value().role == Role::kInput && IsLiteral(target) && IsLiteral(golden);
  if (exactly && !before.fault) return walk.Report(item, {}, {Cause::kTolerance});
  const double expected = limits::kSeveralOperators * walk.expectation().Level();
  if (floats && !setting && std::abs(*target.Number() / *golden.Number() - 1) <= expected)
    return {expected, State::kRounding};
  if (before.fault && !setting) return *before.fault;
  if (before.moved != Moved::kNothing && !setting) return walk.Follow(Moved::kIndices);
  if (walk.op().kind == OpKind::kSaved) return walk.Report(item, kNoLimit, {Cause::kArgument});
  if (item.value().role == Role::kOutput) {
    // A count or a flag may follow from a close call. But nothing later would show what a model's own result did.
    const bool outermost = walk.op().kind == OpKind::kModule && walk.op().path.empty();
    if (floats || outermost || walk.record().input_error == 0) return walk.Report(item, kNoLimit, {Cause::kKernel});
  } else {
    // A float is blamed outright, since a wrong epsilon may show only on other data. Flags and axes have many
    // spellings, and a pair made by structure may be of two different calls.
    const bool idle = walk.op().Has(Trait::kRandom) && !walk.op().DrawsNumbers();
    if (floats && !idle && !walk.received().Wrong() && walk.pair().reason <= PairReason::kOrder)
      return walk.Report(item, kNoLimit, {Cause::kArgument});
    walk.Suspect(item);
  }
  return {.state = State::kIgnored, .reason = Reason::kNoEffect};
}

Assessment JudgeWeight(const MeasuredPair& item, Walk& walk, const BenignCases& benign) {
  const LimitCheck check = walk.expectation().OfWeight(item);
  if (const std::optional<double> times = item.Gradual() ? walk.training().OtherStep(item.index) : std::nullopt) {
    const std::optional<Assessment> seen = walk.SeenBefore(item, check);
    if (IsFault(seen)) return *seen;
    return walk.Report(item, kNoLimit, {.cause = Cause::kWeight, .symptom = Symptom::kOtherStep, .step = *times});
  }
  if (item.Gradual() && check.Within())
    return item.value().shape().size() < 2 ? check.As(State::kRounding) : walk.Accept(item, check);
  if (const auto trained = AsTrained(item, walk)) return *trained;

  // A compiler folds other constants into a weight and keeps its name, so only the output can convict it.
  if (walk.compiled()) return check.As(State::kIgnored, Reason::kOtherForm);
  // An argument may have been computed, and a call in a module has met its weights already. But that call may have
  // taken a weight for an activation, and allowed it the error that has accumulated.
  const std::optional<Assessment> seen = walk.SeenBefore(item, check);
  if (seen && (std::isfinite(item.difference.error) || walk.record().blamed) &&
      (item.value().role == Role::kInput || seen->state != State::kRounding))
    return *seen;
  if (CarriesOver(item, walk, true)) return walk.CarryOver(check);
  if (item.value().role == Role::kInput) {
    const bool running_statistic = item.value().requires_grad == false && walk.op().UpdatesStatistics();
    const bool picked = walk.received().moved >= Moved::kIndices || walk.arriving().moved == Moved::kAll;
    if (running_statistic || ((walk.received().Wrong() || picked) && item.kind() != Kind::kNumeric))
      return JudgeInput(item, walk, benign);
  }
  walk.record().rearranged = walk.record().rearranged || (item.Gradual() && benign.Rearranged());
  return walk.record().rearranged ? check.As(State::kIgnored, Reason::kOtherForm)
                                  : walk.Report(item, check, {Cause::kWeight});
}

Assessment JudgeInput(const MeasuredPair& item, Walk& walk, const BenignCases& benign) {
  const Flow& from = walk.arriving();
  const LimitCheck check = walk.CheckOf(item, {.several_operators = true,
                                               .input_error = walk.compiled() && !from.Wrong() ? from.error : 0,
                                               .jumps = walk.op().phase == Phase::kForward ? 0 : limits::kUnseenGate});
  if (const auto seen = walk.compiled() ? std::nullopt : walk.SeenBefore(item, check)) return *seen;
  if (WithinRounding(item, check, walk)) return walk.Accept(item, check);
  // An optimizer's state sums the gradients of earlier steps. That of a bias may be mere noise.
  const bool of_gradients = item.value().shape().size() < 2 || item.difference.error <= limits::kRuined;
  if (item.Gradual() && walk.expectation().UpdatesWeights(walk.index()) && !from.fault) {
    if (of_gradients) return check.As(State::kRounding, Reason::kInOptimizer);
    if (walk.EarlierFault()) return walk.CarryOver(check);
  }
  if (walk.compiled()) {
    if (from.fault) return check.As(*from.fault);
    if (const auto tipped = AfterChoice(item, check, from.moved, walk)) return *tipped;
    const std::optional<Assessment> seen = walk.SeenBefore(item, check);
    return seen ? *seen : BlameProducer(item, check, walk);
  }

  const bool overwritten = WasOverwritten(item, walk);
  const std::optional<Assessment> excused = benign.Find(item, check);
  if (excused && (!from.fault || excused->state == State::kRounding)) return *excused;
  const Origin origin = OriginOf(item, walk);
  if (overwritten) {
    return walk.Report(
        item, check,
        {Cause::kUndumpedCode, origin.maker != kNoIndex && walk.Blamed(origin.maker) ? kNoIndex : origin.maker});
  }
  if (const auto inherited = walk.Inherited(item, check)) return *inherited;
  if (origin.stored != nullptr) {
    if (const auto trained = AsTrained(MeasuredPair(walk.runs(), *origin.stored), walk)) return *trained;
    return CarriesOver(item, walk, true)
               ? walk.CarryOver(check)
               : walk.Report(item, walk.expectation().OfWeight(item), {Cause::kWeight, origin.maker});
  }
  if (const auto tipped = AfterChoice(item, check, from.moved, walk)) return *tipped;
  if (origin.from_outside)
    return CarriesOver(item, walk, false) ? walk.CarryOver(check) : walk.Report(item, check, {Cause::kInputData});
  if (benign.CloseCall(item))
    return walk.Tip(check, item.Discrete() ? Moved::kIndices : Moved::kAll, Reason::kCloseCall);
  return walk.Report(item, check, {Cause::kUndumpedCode, origin.maker});
}

}  // namespace opdiff
