#include "compare/shared_nan.h"

#include <cmath>

#include "match/op_type.h"

namespace opdiff {
namespace {

bool IsNanOrInfinity(const Scalar& statistic) {
  const double number = statistic.Number().value_or(0);
  return std::isnan(number) || (std::isinf(number) && number > 0);
}

// One NaN hides all else from the statistics.
bool HoldsNoNumber(const MeasuredRuns& runs, size_t pair_index) {
  const auto* metrics = runs.measurements.Get<Metrics>(pair_index);
  return metrics != nullptr ? metrics->target_nonfinite + metrics->masked == metrics->elements
                            : IsNanOrInfinity(runs.pairing.values[pair_index].target->statistics[kMin]);
}

}  // namespace

bool SharesNan(const MeasuredRuns& runs, const Diagnosis& diagnosis, size_t pair_index) {
  const ValuePair& pair = runs.pairing.values[pair_index];
  if (diagnosis.values[pair_index].state > State::kRounding || !pair.Paired()) return false;
  const auto* metrics = runs.measurements.Get<Metrics>(pair_index);
  const bool shares = metrics != nullptr ? metrics->target_nonfinite > 0 && metrics->nonfinite_mismatches == 0
                                         : IsNanOrInfinity(pair.target->statistics[kMax]) &&
                                               IsNanOrInfinity(pair.golden->statistics[kMax]);
  if (!shares) return false;
  const Operator& op = runs.target.OperatorOf(*pair.target);
  return !op.IsUnwritten(*pair.target);
}

std::optional<size_t> StartOfBlankEnd(const MeasuredRuns& runs, const Diagnosis& diagnosis) {
  // A graph has several ends, and each must show something.
  std::vector<bool> read(runs.target.compiled ? runs.target.value_count() : 0);
  for (const ValuePair& pair : runs.pairing.values) {
    if (pair.target != nullptr && pair.target->producer < read.size()) read[pair.target->producer] = true;
  }
  std::optional<size_t> start;
  for (size_t index = runs.pairing.values.size(); index-- > 0;) {
    const Value* value = runs.pairing.values[index].target;
    if (diagnosis.values[index].state > State::kInherited || value == nullptr || value->role != Role::kOutput ||
        !HoldsFloats(*value) || value->elements() == 0)
      continue;
    const bool blank = SharesNan(runs, diagnosis, index) && HoldsNoNumber(runs, index);
    if (runs.target.compiled && blank && !read[value->id]) return index;
    if (runs.target.compiled) continue;
    if (!blank) return runs.target.independent || runs.golden.independent ? std::nullopt : start;
    start = index;
  }
  return start;
}

}  // namespace opdiff
