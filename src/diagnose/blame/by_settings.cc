// Judges values as the user's settings say.
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/blame/judges.h"
#include "run/saved.h"

namespace opdiff {
namespace {

// If every element is close, so are the extremes and the mean.
bool StatisticsClose(const ValuePair& pair, double rtol, double atol) {
  const double largest = std::max(std::abs(pair.golden->statistics[kMax].Number().value_or(0)),
                                  std::abs(pair.golden->statistics[kMin].Number().value_or(0)));
  for (const Statistic which : {kMax, kMin, kMean}) {
    const double target = pair.target->statistics[which].Number().value_or(0);
    const double golden = pair.golden->statistics[which].Number().value_or(0);
    if (!BothMasks(target, golden) &&
        std::abs(target - golden) > atol + rtol * (which == kMean ? largest : std::abs(golden)))
      return false;
  }
  return true;
}

// How a compared pair of tensors misses the tolerance; nothing if it meets it.
std::optional<std::string> MissedTolerance(const MeasuredRuns& runs, const Evidence& evidence, size_t pair_index,
                                           const Tolerance& tolerance) {
  const ValuePair& pair = runs.pairing.values[pair_index];
  const Difference difference = DifferenceOf(runs.pairing, runs.measurements, pair_index);
  const uint64_t outside = evidence.outside_tolerance.empty() ? 0 : evidence.outside_tolerance[pair_index];
  const std::string share = Format("{} of {}", Grouped(outside), Counted(pair.target->elements(), "element"));
  if (tolerance.exact) {
    const auto stored = [](const Value& value) {
      return value.signature->type == kPythonFloats ? DType::kFloat64 : value.dtype();
    };
    if (stored(*pair.target) != stored(*pair.golden)) {
      return Format("is {}, against {} in the golden", pair.target->signature->dtype_name,
                    pair.golden->signature->dtype_name);
    }
    if (outside > 0) return Format("has other bits in {}", share);
    if (difference.kind != Difference::Kind::kIdentical)
      return difference.error > 0 ? "has other statistics" : "has another checksum";
    return std::nullopt;
  }
  if (difference.kind == Difference::Kind::kIdentical) return std::nullopt;
  if (tolerance.relative_l2 && difference.error > *tolerance.relative_l2) {
    return Format("has a relative L2 error of {:.3g}, above the limit {}", difference.error, *tolerance.relative_l2);
  }
  const double rtol = tolerance.rtol.value_or(0);
  const double atol = tolerance.atol.value_or(0);
  if (outside > 0) return Format("misses rtol {} and atol {} in {}", rtol, atol, share);
  if (difference.metrics == nullptr && (tolerance.rtol || tolerance.atol) && !StatisticsClose(pair, rtol, atol)) {
    return Format("has statistics that miss rtol {} and atol {}", rtol, atol);
  }
  if (difference.metrics != nullptr && tolerance.cosine && !(difference.metrics->cosine >= *tolerance.cosine)) {
    return Format("has a cosine of {:.8g}, below the limit {}", difference.metrics->cosine, *tolerance.cosine);
  }
  return std::nullopt;
}

}  // namespace

Assessment JudgeIgnored(const Item& item, Ledger& ledger) {
  using Kind = Difference::Kind;
  const Assessment ignored{.state = State::kIgnored, .reason = Reason::kByUser};
  if (item.kind() == Kind::kUnpaired || item.kind() == Kind::kSkipped || item.kind() == Kind::kIdentical ||
      item.kind() == Kind::kScalar)
    return ignored;
  // Its error still reaches the operators that are judged, which must not be blamed for it.
  const Gauge gauge =
      ledger.expectation().OfActivation(ledger.index(), item.pair, item.difference, {.several_operators = true});
  if (!item.Gradual() || !gauge.Within()) return ledger.Taint(ignored);
  ledger.Accept(item, gauge.expected);
  return ignored;
}

Assessment JudgeByTolerance(const Item& item, const Tolerance& tolerance, Ledger& ledger) {
  const std::optional<std::string> miss = MissedTolerance(ledger.runs(), ledger.evidence(), item.index, tolerance);
  const double expected = tolerance.exact ? 0 : tolerance.relative_l2.value_or(kUnknown);
  if (!miss && item.kind() == Difference::Kind::kIdentical) return {expected, State::kIdentical};
  if (!miss) return ledger.Accept(item, expected, Reason::kTolerance);
  // A miss is never excused, but it can be the consequence of an earlier finding, or of an ignored operator.
  const std::optional<Assessment> seen = ledger.SeenBefore(item, expected);
  const bool after_finding = ledger.taint() && ledger.taint()->state == State::kInherited;
  const bool is_weight = ledger.nature().IsWeight(ledger.op(), item.value());
  if (after_finding && (!is_weight || (seen && seen->state == State::kInherited))) return {expected, State::kInherited};
  if (const auto excused = is_weight ? std::nullopt : ledger.FromTaint(item, expected);
      excused && excused->reason == Reason::kAfterIgnored)
    return *excused;
  const Assessment assessment = ledger.Report(item, Cause::kTolerance, expected);
  if (assessment.state == State::kFaulty) ledger.last_finding().particulars = *miss;
  return assessment;
}

}  // namespace opdiff
