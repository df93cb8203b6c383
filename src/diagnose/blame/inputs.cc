// Judges what goes into an operator.
#include <algorithm>
#include <cmath>

#include "diagnose/blame/judges.h"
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

// A float with few digits was typed by someone. One with many may come from the data, and carry its error.
bool IsLiteral(const Scalar& scalar) {
  constexpr size_t kLiteralCharacters = 8;
  return scalar.ToString().size() <= kLiteralCharacters;
}

bool Receives(const MeasuredRuns& runs, uint32_t module, const Item& item) {
  const std::span<const ValuePair> pairs = runs.pairing.ValuesOf(runs.pairing.ops[module]);
  return std::any_of(pairs.begin(), pairs.end(), [&](const ValuePair& pair) {
    return pair.Whole() && pair.target->role != Role::kOutput && Item(runs, pair).Identity() == item.Identity();
  });
}

struct Origin {
  size_t maker = SIZE_MAX;  // The innermost module that does not itself receive the tensor: its own code made it.
  bool from_outside = false;
};

Origin OriginOf(const Item& item, const Ledger& ledger) {
  const MeasuredRuns& runs = ledger.runs();
  const std::vector<Operator>& ops = runs.target.ops;
  auto outermost = static_cast<uint32_t>(ledger.index());
  for (uint32_t above = ledger.op().parent; above != kNoIndex; outermost = above, above = ops[above].parent) {
    if (runs.pairing.ops[above].Whole() && !Receives(runs, above, item)) return {above, !ledger.seen_output()};
  }
  return {SIZE_MAX, !ledger.seen_output() || item.Discrete() || outermost == RootOf(runs.target)};
}

// What went wrong in an earlier step is in this step's weights, and in any input that it generated.
// A close call only nudges them.
bool CarriesOver(const Item& item, const Ledger& ledger, bool is_weight) {
  const std::optional<Assessment>& taint = ledger.history().taint;
  if (!taint || taint->state == State::kInherited) return taint.has_value();
  return item.kind() != Kind::kNonFinite &&
         !(is_weight && item.value().shape().size() > 1 && !(item.difference.error < 0.5));
}

Assessment CarryOver(Ledger& ledger, double expected) {
  return Expecting(ledger.Taint(*ledger.history().taint), expected);
}

}  // namespace

Assessment JudgeScalar(const Item& item, bool exactly, Ledger& ledger) {
  const Scalar& target = item.value().scalar;
  const Scalar& golden = item.pair.golden->scalar;
  if (MeantToDiffer(item.value(), *item.pair.golden) || ledger.op().type != ledger.pair().golden->type) {
    return {.state = State::kIgnored, .reason = Reason::kOtherForm};
  }
  const bool floats = target.type() == Scalar::Type::kFloat && golden.type() == Scalar::Type::kFloat;
  const bool setting = floats && item.value().role == Role::kInput && IsLiteral(target) && IsLiteral(golden);
  if (exactly && !ledger.taint()) return ledger.Report(item, Cause::kTolerance, 0);
  const double expected = 4 * ledger.expectation().Level();
  if (floats && !setting && std::abs(*target.Number() / *golden.Number() - 1) <= expected)
    return {expected, State::kRounding};
  if (ledger.taint() && !setting) return *ledger.taint();
  if (ledger.op().kind == OpKind::kSaved) return ledger.Report(item, Cause::kArgument, kUnknown);
  if (item.value().role == Role::kOutput) {
    // A count or a flag may follow from a close call. But nothing later would show what a model's own result did.
    const bool outermost = ledger.op().kind == OpKind::kModule && ledger.op().path.empty();
    if (floats || outermost || ledger.record().input_error == 0) return ledger.Report(item, Cause::kKernel, kUnknown);
  } else {
    // A float is blamed outright, since a wrong epsilon may show only on other data. Flags and axes have many
    // spellings, and a pair made by structure may be of two different calls.
    const bool idle = ledger.nature().random && !ledger.nature().DrawsNumbers(ledger.op());
    if (floats && !idle && !ledger.record().spoiled && ledger.pair().reason <= PairReason::kOrder) {
      return ledger.Report(item, Cause::kArgument, kUnknown);
    }
    ledger.Suspect(item);
  }
  return {.state = State::kIgnored, .reason = Reason::kNoEffect};
}

Assessment JudgeWeight(const Item& item, Ledger& ledger, const Excuses& excuses) {
  const Gauge gauge = ledger.expectation().OfWeight(item.pair, item.difference);
  if (item.Gradual() && gauge.Within()) {
    // A bias that starts at zero has a large relative error and no effect, so it must not raise the baseline.
    return item.value().shape().size() < 2 ? Assessment{gauge.expected, State::kRounding}
                                           : ledger.Accept(item, gauge.expected);
  }
  // An infinite error does not tell one tensor from another, so only the module around a blamed call inherits it.
  const bool finite = std::isfinite(item.difference.error);
  if (const auto seen = ledger.SeenBefore(item, gauge.expected); seen && (finite || ledger.record().blamed))
    return *seen;
  if (CarriesOver(item, ledger, true)) return CarryOver(ledger, gauge.expected);
  if (item.value().role == Role::kInput) {
    const bool running_statistic = item.value().requires_grad == false && ledger.nature().DrawsOnBatch(ledger.op());
    if (running_statistic || (ledger.record().spoiled && item.kind() != Kind::kNumeric))
      return JudgeInput(item, ledger, excuses);
  }
  return ledger.Report(item, Cause::kWeight, gauge.expected);
}

Assessment JudgeInput(const Item& item, Ledger& ledger, const Excuses& excuses) {
  const Allowance allowance{.several_operators = true, .jumps = ledger.op().phase == Phase::kForward ? 0 : kUnseenGate};
  const Gauge gauge = ledger.expectation().OfActivation(ledger.index(), item.pair, item.difference, allowance);
  if (const auto seen = ledger.SeenBefore(item, gauge.expected)) return *seen;
  if (item.Gradual() && gauge.Within()) return ledger.Accept(item, gauge.expected);
  if (const Assessment* source = ledger.lineage().ClearedSource(item))
    return ledger.Accept(item, source->expected_error);
  const bool altered = ledger.lineage().Altered(item);
  if (const auto inherited = ledger.FromInputs(item, gauge.expected); inherited && !altered) return *inherited;
  const std::optional<Assessment> excused = excuses.Find(item, gauge);
  if (excused && (!ledger.taint() || excused->state == State::kRounding)) return *excused;
  if (altered) {
    const size_t maker = OriginOf(item, ledger).maker;
    return ledger.Report(item, Cause::kUndumpedCode, gauge.expected,
                         maker != SIZE_MAX && ledger.Blamed(maker) ? SIZE_MAX : maker);
  }
  if (const auto inherited = ledger.FromTaint(item, gauge.expected)) return *inherited;

  const Origin origin = OriginOf(item, ledger);
  if (origin.from_outside)
    return CarriesOver(item, ledger, false) ? CarryOver(ledger, gauge.expected)
                                            : ledger.Report(item, Cause::kInputData, gauge.expected);
  if (excuses.CloseCall(item)) return ledger.Taint({gauge.expected, State::kRounding, Reason::kCloseCall});
  return ledger.Report(item, Cause::kUndumpedCode, gauge.expected, origin.maker);
}

}  // namespace opdiff
