// Judges what goes into an operator.
#include <algorithm>
#include <cmath>

#include "judge/limits.h"
#include "judge/rules.h"
#include "match/op_type.h"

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

bool Has(const MeasuredRuns& runs, uint32_t module, Role role, const Item& item) {
  return std::ranges::any_of(runs.pairing.ValuesOf(runs.pairing.ops[module]), [&](const ValuePair& pair) {
    return pair.Whole() && pair.target->role == role && pair.target->IsTensor() &&
           Item(runs, pair).Content() == item.Content();
  });
}

struct Origin {
  size_t maker = SIZE_MAX;  // The innermost module that does not itself receive the tensor: its own code made it.
  bool from_outside = false;
  bool stored = false;  // Or else it is one of that module's weights.
};

Origin OriginOf(const Item& item, const Walk& walk) {
  const MeasuredRuns& runs = walk.runs();
  const std::vector<Operator>& ops = runs.target.ops;
  auto outermost = static_cast<uint32_t>(walk.index());
  for (uint32_t above = walk.op().parent; above != kNoIndex; outermost = above, above = ops[above].parent) {
    if (runs.pairing.ops[above].Whole() && !Has(runs, above, Role::kInput, item))
      return {above, !walk.seen_output(), Has(runs, above, Role::kParameter, item)};
  }
  return {SIZE_MAX, !walk.seen_output() || item.Discrete() || outermost == RootOf(runs.target)};
}

// Whether a tensor was right when its producer made it, and has since changed in the target alone.
bool WasOverwritten(const Item& item, const Walk& walk) {
  const uint32_t producer = walk.edges().ProducerOf(item.value());
  if (producer == kNoIndex || !walk.runs().pairing.values[producer].Whole() || !IsSound(walk.AssessmentOf(producer)))
    return false;
  const Item made(walk.runs(), walk.runs().pairing.values[producer]);
  const Value& then = *made.pair.golden;
  const Value& now = *item.pair.golden;
  return !(item.difference.error <= limits::kOneOperator * made.difference.error) && then.HasStatistics() &&
         then.elements() == now.elements() && then.statistics[kMax] == now.statistics[kMax] &&
         then.statistics[kMin] == now.statistics[kMin];
}

// What went wrong in an earlier step is in this step's weights, and in any input that it generated.
// A close call only nudges them.
bool CarriesOver(const Item& item, const Walk& walk, bool is_weight) {
  const std::optional<Assessment>& taint = walk.history().taint;
  if (!taint || taint->state == State::kInherited) return taint.has_value();
  return item.kind() != Kind::kNonFinite &&
         !(is_weight && item.value().shape().size() > 1 && !(item.difference.error < limits::kWhollyDifferent));
}

// A compiled graph says which operator made each input.
Assessment BlameProducer(const Item& item, const Gauge& gauge, Walk& walk) {
  const uint32_t producer = walk.edges().ProducerOf(item.value());
  const Flow& from = walk.arriving();
  if (producer == kNoIndex || (!from.compared && from.unchecked.empty()))
    return walk.Report(item, Cause::kInputData, gauge);
  // If it was right when it was made, something wrote over it.
  if (from.unchecked.empty()) return walk.Report(item, Cause::kUndumpedCode, gauge);
  return Convict(item, Cause::kKernel, gauge, walk.runs().pairing.values[producer].target->op, walk);
}

}  // namespace

Assessment JudgeScalar(const Item& item, bool exactly, Walk& walk) {
  const Scalar& target = item.value().scalar;
  const Scalar& golden = item.pair.golden->scalar;
  if (MeantToDiffer(item.value(), *item.pair.golden) || walk.nature().type != PlainType(walk.pair().golden->type))
    return {.state = State::kIgnored, .reason = Reason::kOtherForm};
  // A scalar has no edge, so it may come from anything before it.
  const Flow& before = walk.Before();
  const bool floats = target.type() == Scalar::Type::kFloat && golden.type() == Scalar::Type::kFloat;
  const bool setting = floats && item.value().role == Role::kInput && IsLiteral(target) && IsLiteral(golden);
  if (exactly && !before.fault) return walk.Report(item, Cause::kTolerance, {});
  const double expected = limits::kSeveralOperators * walk.expectation().Level();
  if (floats && !setting && std::abs(*target.Number() / *golden.Number() - 1) <= expected)
    return {expected, State::kRounding};
  if (before.fault && !setting) return *before.fault;
  if (before.moved != Moved::kNothing && !setting) return walk.Follow(Moved::kIndices);
  if (walk.op().kind == OpKind::kSaved) return walk.Report(item, Cause::kArgument, kNoLimit);
  if (item.value().role == Role::kOutput) {
    // A count or a flag may follow from a close call. But nothing later would show what a model's own result did.
    const bool outermost = walk.op().kind == OpKind::kModule && walk.op().path.empty();
    if (floats || outermost || walk.record().input_error == 0) return walk.Report(item, Cause::kKernel, kNoLimit);
  } else {
    // A float is blamed outright, since a wrong epsilon may show only on other data. Flags and axes have many
    // spellings, and a pair made by structure may be of two different calls.
    const bool idle = walk.nature().random && !walk.nature().DrawsNumbers(walk.op());
    if (floats && !idle && !walk.received().Wrong() && walk.pair().reason <= PairReason::kOrder)
      return walk.Report(item, Cause::kArgument, kNoLimit);
    walk.Suspect(item);
  }
  return {.state = State::kIgnored, .reason = Reason::kNoEffect};
}

Assessment JudgeWeight(const Item& item, Walk& walk, const Excuses& excuses) {
  const Gauge gauge = walk.expectation().OfWeight(item);
  if (item.Gradual() && gauge.Within())
    return item.value().shape().size() < 2 ? gauge.As(State::kRounding) : walk.Accept(item, gauge);
  // A compiler folds other constants into a weight and keeps its name, so only the output can convict it.
  if (walk.in_graph()) return gauge.As(State::kIgnored, Reason::kOtherForm);
  // An argument may have been computed, and a call in a module has met its weights already. But that call may have
  // taken a weight for an activation, and allowed it the error that has accumulated.
  const std::optional<Assessment> seen = walk.SeenBefore(item, gauge);
  if (seen && (std::isfinite(item.difference.error) || walk.record().blamed) &&
      (item.value().role == Role::kInput || seen->state != State::kRounding))
    return *seen;
  if (CarriesOver(item, walk, true)) return walk.CarryOver(gauge);
  if (item.value().role == Role::kInput) {
    const bool running_statistic = item.value().requires_grad == false && walk.nature().DrawsOnBatch(walk.op());
    const bool picked = walk.received().moved >= Moved::kIndices || walk.arriving().moved == Moved::kAll;
    if (running_statistic || ((walk.received().Wrong() || picked) && item.kind() != Kind::kNumeric))
      return JudgeInput(item, walk, excuses);
  }
  walk.record().rearranged = walk.record().rearranged || (item.Gradual() && excuses.Rearranged());
  return walk.record().rearranged ? gauge.As(State::kIgnored, Reason::kOtherForm)
                                  : walk.Report(item, Cause::kWeight, gauge);
}

Assessment JudgeInput(const Item& item, Walk& walk, const Excuses& excuses) {
  const Flow& from = walk.arriving();
  const Gauge gauge = walk.GaugeOf(item, {.several_operators = true,
                                          .input_error = walk.in_graph() && !from.Wrong() ? from.error : 0,
                                          .jumps = walk.op().phase == Phase::kForward ? 0 : limits::kUnseenGate});
  if (const auto seen = walk.in_graph() ? std::nullopt : walk.SeenBefore(item, gauge)) return *seen;
  if (WithinRounding(item, gauge, walk)) return walk.Accept(item, gauge);
  if (walk.in_graph()) {
    if (from.fault) return gauge.As(*from.fault);
    if (const auto tipped = AfterChoice(item, gauge, from.moved, walk)) return *tipped;
    const std::optional<Assessment> seen = walk.SeenBefore(item, gauge);
    return seen ? *seen : BlameProducer(item, gauge, walk);
  }

  const bool overwritten = WasOverwritten(item, walk);
  const std::optional<Assessment> excused = excuses.Find(item, gauge);
  if (excused && (!from.fault || excused->state == State::kRounding)) return *excused;
  const Origin origin = OriginOf(item, walk);
  if (overwritten) {
    return walk.Report(item, Cause::kUndumpedCode, gauge,
                       origin.maker != SIZE_MAX && walk.Blamed(origin.maker) ? SIZE_MAX : origin.maker);
  }
  if (const auto inherited = walk.Inherited(item, gauge)) return *inherited;
  if (origin.stored) {
    return CarriesOver(item, walk, true)
               ? walk.CarryOver(gauge)
               : walk.Report(item, Cause::kWeight, walk.expectation().OfWeight(item), origin.maker);
  }
  const Moved moved = excuses.BeyondPadding(item, gauge) ? Moved::kNothing : from.moved;
  if (const auto tipped = AfterChoice(item, gauge, moved, walk)) return *tipped;
  if (excuses.OnlyPadding(item, gauge)) return walk.Tip(gauge, Moved::kRows, Reason::kPadding);
  if (origin.from_outside)
    return CarriesOver(item, walk, false) ? walk.CarryOver(gauge) : walk.Report(item, Cause::kInputData, gauge);
  if (excuses.CloseCall(item))
    return walk.Tip(gauge, item.Discrete() ? Moved::kIndices : Moved::kAll, Reason::kCloseCall);
  return walk.Report(item, Cause::kUndumpedCode, gauge, origin.maker);
}

}  // namespace opdiff
