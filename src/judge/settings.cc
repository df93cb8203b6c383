// Judges values as the user's settings say.
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "judge/rules.h"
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

Assessment JudgeIgnored(const MeasuredPair& item, Walk& walk) {
  // An error within rounding flows on as any other does. A larger one must not be blamed on what follows.
  if (item.Gradual()) {
    const LimitCheck check = walk.CheckOf(item, {.several_operators = true});
    if (check.Within()) walk.Accept(item, check);
  }
  return {.state = State::kIgnored, .reason = Reason::kByUser};
}

Assessment JudgeByTolerance(const MeasuredPair& item, const Tolerance& tolerance, Walk& walk) {
  const std::optional<std::string> miss = MissedTolerance(walk.runs(), walk.evidence(), item.index, tolerance);
  const LimitCheck check{.expected = tolerance.exact ? 0 : tolerance.relative_l2.value_or(kUnknown)};
  if (!miss && item.kind() == Difference::Kind::kIdentical) return check.As(State::kIdentical);
  if (!miss) return walk.Accept(item, check, Reason::kTolerance);
  // A miss is never excused, but it can be the consequence of an earlier finding, or of an ignored operator.
  if (walk.op().IsWeight(item.value())) {
    const Edges::Known* known = walk.edges().Find(item);
    if (known != nullptr && IsWrong(known->assessment.state)) return check.As(State::kInherited);
  } else {
    const std::optional<Assessment>& before = walk.Before().fault;
    if (before && before->state == State::kInherited) return check.As(State::kInherited);
    if (const auto excused = walk.Inherited(item, {}); excused && excused->reason == Reason::kAfterIgnored)
      return check.As(*excused);
  }
  const Assessment assessment = walk.Report(item, Cause::kTolerance, check);
  if (assessment.state == State::kFaulty) walk.last_finding().particulars = *miss;
  return assessment;
}

}  // namespace opdiff
