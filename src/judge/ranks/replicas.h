#pragma once

#include <deque>
#include <map>

#include "judge/ranks/step.h"

namespace opdiff {

// Holds against each other the tensors that several ranks should have alike. It remembers earlier steps, since a
// replica that has strayed stays so.
class ReplicaJudge {
 public:
  // A replica that is off proves the candidate that shows it, or else gets one, whose finding this object owns.
  void Judge(Step& step);

  struct Holder {
    RankState* member;
    const Replica* replica;
  };

 private:
  void JudgeOne(std::span<const Holder> holders);
  void Blame(const Holder& odd, const Holder& reference, std::span<const Holder> agreeing, bool by_majority);

  std::deque<Finding> findings_;
  std::map<int64_t, Finding*> named_;  // By rank. Null where a finding against the golden names it.
};

// Whether two ranks hold the same tensor, as far as rounding in a sum lets them.
bool Agree(const Replica& a, const Replica& b);

}  // namespace opdiff
