#pragma once

#include <set>
#include <unordered_map>

#include "judge/walk.h"

namespace opdiff {

// The rules for a golden that ran in lockstep. It was given the target's tensor at each boundary, so no error flows
// along an edge, and each value stands or falls by its own error. A fault in layer 2 thus hides none in layer 3.
class LockstepRules {
 public:
  explicit LockstepRules(Walk& walk);

  Assessment Judge(const MeasuredPair& item);
  // For a value that the user's settings have judged. Its error, if it has one, may be what leaves the results far off.
  void Excuse(const MeasuredPair& item);
  // Accounts for results that are far off when the golden runs freely.
  void Close();

 private:
  // The changes of scale that one kind of module has made.
  struct Drift {
    double sum = 0;
    double variance = 0;
  };

  uint32_t CulpritOf(const MeasuredPair& item) const;
  bool Inherits(const MeasuredPair& item, uint32_t culprit) const;
  void NoteBlamed(const Operator& op);
  Assessment Blame(const MeasuredPair& item, const LimitCheck& check, Fault fault);
  Assessment JudgeWeight(const MeasuredPair& item);
  Assessment JudgeOtherForm(const MeasuredPair& item);
  Assessment JudgeSound(const MeasuredPair& item, const LimitCheck& check);

  Walk& walk_;
  std::unordered_map<uint32_t, const Magnified*> magnified_;
  std::map<std::pair<std::string_view, std::string_view>, Drift> drifts_;  // By class and slot.
  std::set<std::string_view> blamed_;                                      // The stems of modules.
  std::set<uint64_t> wrong_;                                               // The contents that were blamed.
  bool excuses_ = false;
  bool lost_shape_ = false;
  bool has_nonfinite_ = false;
};

}  // namespace opdiff
