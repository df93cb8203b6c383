// Judges what comes out of an operator.
#include <algorithm>
#include <cmath>

#include "diagnose/blame/judges.h"
#include "diagnose/blame/lone_arguments.h"
#include "match/op_type.h"
#include "run/saved.h"

namespace opdiff {
namespace {

// A replay that the golden cannot vouch for counts only if what follows is off by about as much.
bool ReplayConvicts(const Item& item, const Ledger& ledger, const Excuses& excuses) {
  const Replay* replay = ledger.evidence().ReplayOf(item.index);
  if (replay == nullptr || !replay->Failed()) return false;
  // A backward kernel works from what its forward pass left, so a fault there excuses it.
  if (ledger.forward_record() != nullptr && ledger.forward_record()->blamed) return false;
  return replay->verified || excuses.ErrorAfter() >= replay->error / 3;
}

// A weight's gradient is a long sum of terms that mostly cancel.
bool IsWeightGradient(const Item& item, const Ledger& ledger) {
  if (ledger.op().phase != Phase::kBackward) return ledger.op().phase == Phase::kParameterGradient;
  const Value* incoming = FirstTensor(ledger.op(), Role::kInput);
  const bool summed = incoming != nullptr && item.value().shape().size() == 1 && incoming->shape().size() > 1;
  return summed || (ledger.nature().weight_positions != 0 && item.value().slot != "0");
}

Gauge GaugeOutput(const Item& item, const Ledger& ledger) {
  const OpRecord& record = ledger.record();
  const bool backward = ledger.op().phase != Phase::kForward;
  Allowance allowance{.several_operators = record.encloses || ledger.pair().reason >= PairReason::kFused,
                      .input_error = record.spoiled || std::isnan(record.input_error) ? 0 : record.input_error};
  allowance.untouched = record.input_error == 0 && !record.encloses;
  if (backward && record.encloses) allowance.jumps = kUnseenGate;
  if (IsWeightGradient(item, ledger))
    allowance = {true, allowance.input_error, item.difference.metrics == nullptr ? kSeenGate : kUnseenGate};
  if (backward ? ledger.nature().gate : ledger.nature().steps) allowance.jumps = kSeenGate;
  return ledger.expectation().OfActivation(ledger.index(), item.pair, item.difference, allowance);
}

// Whether all that the operator works from is known to be sound, so that an earlier finding cannot be the reason.
bool StandsAlone(const Ledger& ledger, const Gauge& gauge) {
  // A limit from one path's error alone knows nothing of the cancellations that raise the baseline.
  constexpr double kPathMargin = 3;
  const OpRecord& record = ledger.record();
  const bool sound = record.pristine || (record.cleared && gauge.error > kPathMargin * gauge.expected);
  if (!sound || record.encloses || std::isnan(record.input_error)) return false;
  const OpRecord* forward = ledger.forward_record();
  return ledger.op().phase == Phase::kForward || (forward != nullptr && forward->pristine && !forward->blamed);
}

// A replay shows an operator right on its own inputs. That puts its error down to rounding only if they were compared.
bool HasUncomparedInputs(const Ledger& ledger) {
  const auto uncompared = [](const ValuePair& pair) {
    const Value& value = pair.Either();
    return !pair.Whole() && value.role != Role::kOutput &&
           (value.IsTensor() || value.scalar.type() == Scalar::Type::kFloat);
  };
  return ledger.op().phase == Phase::kForward &&
         (ledger.pair().reason >= PairReason::kFused || ledger.record().spoiled ||
          std::ranges::any_of(ledger.runs().pairing.ValuesOf(ledger.pair()), uncompared));
}

// For an output beyond its limit, of an operator that computes rightly.
Assessment JudgeAcquitted(const Item& item, const Gauge& gauge, Ledger& ledger) {
  // What was not compared may magnify rounding, as a softmax of large scores does, but not without bound.
  constexpr double kMostGrowth = 10;
  // An argument that one side leaves out may only spell its default, so the inputs' error gets a margin.
  constexpr double kArgumentMargin = 3;
  if (ledger.record().input_error == 0 || gauge.error > kArgumentMargin * gauge.expected) {
    if (std::vector<std::string> lone = LoneArguments(ledger.runs().pairing, ledger.pair()); !lone.empty()) {
      const Assessment assessment = ledger.Report(item, Cause::kArgument, gauge.expected);
      if (assessment.state == State::kFaulty) ledger.last_finding().differences = std::move(lone);
      return assessment;
    }
  }
  if (gauge.error <= kMostGrowth * gauge.expected || !HasUncomparedInputs(ledger))
    return ledger.Accept(item, gauge.expected, Reason::kReplayed);
  const uint32_t parent = ledger.op().parent;
  const bool has_maker = parent != kNoIndex && ledger.runs().pairing.ops[parent].Whole();
  return ledger.Report(item, Cause::kUndumpedCode, gauge.expected, has_maker ? parent : SIZE_MAX);
}

}  // namespace

Assessment JudgeOutput(const Item& item, Ledger& ledger, const Excuses& excuses) {
  const Gauge gauge = GaugeOutput(item, ledger);
  const OpRecord& record = ledger.record();
  const bool is_module = ledger.op().kind == OpKind::kModule;
  const bool random = ledger.nature().DrawsNumbers(ledger.op());
  const std::optional<Assessment> seen = ledger.SeenBefore(item, gauge.expected);
  const bool seen_faulty = seen && seen->state == State::kInherited;
  // Whether an overflow is this operator's doing, or harmless, is settled below.
  const bool answerable = item.kind() != Difference::Kind::kNonFinite || (record.finite && !excuses.Find(item, gauge));
  if (answerable && ReplayConvicts(item, ledger, excuses) && !(seen_faulty && is_module)) {
    return ledger.Report(item, random ? Cause::kRandomness : Cause::kKernel, gauge.expected);
  }
  if (item.Gradual() && gauge.Within()) return ledger.Accept(item, gauge.expected);

  // It is beyond rounding. Does something earlier account for that?
  if (const auto inherited = ledger.FromInputs(item, gauge.expected)) return *inherited;
  if (seen && (is_module || (!seen_faulty && std::isfinite(item.difference.error)))) return *seen;
  const Replay* replay = ledger.evidence().ReplayOf(item.index);
  const bool acquitted = replay != nullptr && !replay->Failed() && item.kind() == Difference::Kind::kNumeric;
  if (const auto inherited = ledger.FromTaint(item, gauge.expected);
      inherited && (acquitted || !StandsAlone(ledger, gauge)))
    return *inherited;
  if (const auto excused = excuses.Find(item, gauge)) return *excused;

  if (ledger.has_suspect()) {
    ledger.ReportSuspect();
    return {gauge.expected, State::kInherited};
  }
  if (acquitted && !item.Discrete()) return JudgeAcquitted(item, gauge, ledger);
  if (acquitted || (!random && excuses.CloseCall(item)))
    return ledger.Taint({gauge.expected, State::kRounding, Reason::kCloseCall});
  return ledger.Report(item,
                       random            ? Cause::kRandomness
                       : record.encloses ? Cause::kUndumpedCode
                                         : Cause::kKernel,
                       gauge.expected);
}

Assessment JudgeSaved(const Item& item, Ledger& ledger) {
  const bool is_weight = ledger.independent() && NamesWeight(ledger.op().name);
  const Gauge gauge = is_weight ? ledger.expectation().OfWeight(item.pair, item.difference)
                                : ledger.expectation().OfActivation(ledger.index(), item.pair, item.difference,
                                                                    {.several_operators = !ledger.independent()});
  if (item.Gradual() && gauge.Within()) return ledger.Accept(item, gauge.expected);
  // An ignored tensor accounts for NaN, or for another size, only if it has that too.
  const bool inherits = ledger.taint() && (ledger.taint()->state == State::kInherited ||
                                           item.kind() == Difference::Kind::kNumeric || ledger.WasIgnored(item.kind()));
  return inherits ? Expecting(*ledger.taint(), gauge.expected) : ledger.Report(item, Cause::kTensor, gauge.expected);
}

Assessment JudgeUnpaired(const Item& item, Ledger& ledger, const Excuses& excuses) {
  return ReplayConvicts(item, ledger, excuses) ? ledger.Report(item, Cause::kKernel, kUnknown)
                                               : Assessment{.state = State::kTargetOnly};
}

}  // namespace opdiff
