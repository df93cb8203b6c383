// Judges values as the user's settings say.
#include <cmath>

#include "judge/rules.h"

namespace opdiff {

Assessment JudgeIgnored(const MeasuredPair& item, Walk& walk) {
  // An error within rounding flows on as any other does. A larger one must not be blamed on what follows.
  if (item.Gradual()) {
    const LimitCheck check = walk.CheckOf(item, {.several_operators = true});
    if (check.Within()) walk.Accept(item, check);
  }
  return {.state = State::kIgnored, .reason = Reason::kByUser};
}

Assessment JudgeByTolerance(const MeasuredPair& item, const Tolerance& tolerance, Walk& walk) {
  const bool miss = MissedTolerance(walk.runs(), walk.evidence(), item.index, tolerance).has_value();
  const LimitCheck check{.expected = tolerance.exact ? 0 : tolerance.relative_l2.value_or(kUnknown)};
  if (!miss && item.kind() == Difference::Kind::kIdentical) return check.As(State::kIdentical);
  if (!miss) return walk.Accept(item, check, Reason::kTolerance);
  // A miss is never excused, but it can be the consequence of an earlier finding, or of an ignored operator.
  if (walk.op().IsWeight(item.value())) {
    const Edges::Known* known = walk.edges().Find(item);
    if (known != nullptr && IsWrong(known->assessment.state)) return check.As(State::kInherited);
  } else {
    const std::optional<Assessment>& before = walk.Before().fault;
    if (IsFault(before)) return check.As(State::kInherited);
    if (const auto excused = walk.Inherited(item, {}); excused && excused->reason == Reason::kAfterIgnored)
      return check.As(*excused);
  }
  return walk.Report(item, check, {Cause::kTolerance});
}

}  // namespace opdiff
