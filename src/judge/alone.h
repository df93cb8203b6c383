#pragma once

#include "judge/walk.h"

namespace opdiff {

// The rules for a run without a golden. An operator is at fault if it fails its replay, or if it makes the first NaN
// or infinity that reaches a result.
class AloneRules {
 public:
  explicit AloneRules(Walk& walk) : walk_(walk) {}

  Assessment Judge(const MeasuredPair& item);

 private:
  Assessment JudgeNonFinite(const MeasuredPair& item);

  Walk& walk_;
  bool found_ = false;
  bool seen_harmless_ = false;
};

}  // namespace opdiff
