#pragma once

#include <deque>
#include <map>
#include <unordered_set>

#include "judge/ranks/communication.h"
#include "judge/ranks/links.h"
#include "judge/ranks/trace.h"
#include "run/operators.h"

namespace opdiff {

// Notes in a trace the tensors that other ranks may hold too.
class ReplicaNotes {
 public:
  ReplicaNotes(const MeasuredRuns& runs, const Diagnosis& diagnosis, RankTrace& trace, NameList& names);

  void AddWeights(const Operator& op);
  // `place` is a hash of which communication it is, equal on all that take part.
  void AddCommunication(const Communication& communication, Route route, uint64_t place);
  void Close();

 private:
  void Add(const Value& value, ReplicaKind kind, uint64_t place);

  const MeasuredRuns& runs_;
  const Diagnosis& diagnosis_;
  RankTrace& trace_;
  NameList& names_;
  bool has_parameters_ = false;
  std::unordered_set<uint64_t> keys_;
  size_t counts_[2] = {};   // Of weights and gradients, and of the rest.
  uint64_t gradients_ = 0;  // A hash of the golden's.
};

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

// Without a golden, nothing says whether two ranks hold copies of a weight or shards of it. They hold copies if nearly
// all their weights are equal in the first step. This gives the weights of the others keys of their own.
void SortOutShards(std::vector<RankTrace>& traces);

// Whether two ranks hold the same tensor, as far as rounding in a sum lets them.
bool Agree(const Replica& a, const Replica& b);

}  // namespace opdiff
