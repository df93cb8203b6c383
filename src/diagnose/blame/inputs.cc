// Judges what goes into an operator.
#include <algorithm>
#include <cmath>

#include "diagnose/blame/judges.h"

namespace opdiff {
namespace {

using Kind = Difference::Kind;

bool MeantToDiffer(const Value& target, const Value& golden) {
  constexpr double kMaskLevel = -1e4;
  const auto places = [](const Value& value) {
    return IsDevice(value) || value.signature->type == "torch.dtype" || ParseDType(value.scalar.text());
  };
  const auto masks = [](const Value& value) { return value.scalar.Number().value_or(0) <= kMaskLevel; };
  return places(target) || places(golden) || (masks(target) && masks(golden));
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
  uint32_t root = 0;
  while (ops[root].parent != kNoIndex) root = ops[root].parent;
  return {SIZE_MAX, !ledger.seen_output() || item.Discrete() || outermost == root};
}

// What went wrong in an earlier step is in this step's weights, and in any input that it generated.
Assessment CarryOver(Ledger& ledger, double expected) {
  return Expecting(ledger.Taint(*ledger.history().taint), expected);
}

}  // namespace

Assessment JudgeScalar(const Item& item, Ledger& ledger) {
  const Scalar& target = item.value().scalar;
  const Scalar& golden = item.pair.golden->scalar;
  if (MeantToDiffer(item.value(), *item.pair.golden) || ledger.op().type != ledger.pair().golden->type) {
    return {.state = State::kIgnored, .reason = Reason::kOtherForm};
  }
  const bool floats = target.type() == Scalar::Type::kFloat && golden.type() == Scalar::Type::kFloat;
  const bool setting = floats && IsLiteral(target) && IsLiteral(golden);
  const double expected = 4 * ledger.expectation().Level();
  if (floats && !setting && std::abs(*target.Number() / *golden.Number() - 1) <= expected)
    return {expected, State::kRounding};
  if (ledger.taint() && !setting) return *ledger.taint();
  if (ledger.op().kind == OpKind::kSaved) return ledger.Report(item, Cause::kArgument, kUnknown);
  if (item.value().role == Role::kInput) {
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
  if (ledger.history().taint) return CarryOver(ledger, gauge.expected);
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
  const std::optional<Assessment>& spoiled = ledger.record().spoiled;
  if (spoiled && spoiled->reason != Reason::kOtherForm) return Expecting(*spoiled, gauge.expected);
  const std::optional<Assessment> excused = excuses.Find(item, gauge);
  if (excused && (!ledger.taint() || excused->state == State::kRounding)) return *excused;
  if (ledger.taint()) return Expecting(*ledger.taint(), gauge.expected);

  const Origin origin = OriginOf(item, ledger);
  if (origin.from_outside)
    return ledger.history().taint ? CarryOver(ledger, gauge.expected)
                                  : ledger.Report(item, Cause::kInputData, gauge.expected);
  if (excuses.CloseCall(item)) return ledger.Taint({gauge.expected, State::kRounding, Reason::kCloseCall});
  return ledger.Report(item, Cause::kUndumpedCode, gauge.expected, origin.maker);
}

}  // namespace opdiff
