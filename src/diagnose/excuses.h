#pragma once

#include <vector>

#include "diagnose/expectation.h"

namespace opdiff {

// Tests for the ways in which a healthy run can be far from its golden.
class Excuses {
 public:
  Excuses(const MeasuredRuns& runs, const Expectation& expectation);

  // The golden holds only the noise of terms that cancel, and the target no more than its own such noise.
  bool ZeroInTheory(size_t op, const ValuePair& pair, const Difference& difference) const;
  // The two values are not the same tensor at all, the runs are built differently here, and what follows agrees.
  bool OtherForm(size_t op, const ValuePair& pair, const Difference& difference) const;
  // A statistic is not far over its limit, and the tensors that follow are back within theirs.
  bool Passing(size_t op, const Gauge& gauge) const;
  // The largest error among the first tensors compared after an operator.
  double ErrorAfter(size_t op) const;

 private:
  enum class Health : uint8_t { kUnseen, kSound, kUnsound };

  Health HealthOf(size_t op, Role role, size_t as_of) const;
  bool BuiltDifferently(size_t op) const;
  bool Recovers(size_t op) const;

  const MeasuredRuns& runs_;
  const Expectation& expectation_;
  std::vector<bool> golden_paired_;
};

// Whether two scalars differ only as the runs' precisions or devices do.
bool MeantToDiffer(const Value& target, const Value& golden);

}  // namespace opdiff
