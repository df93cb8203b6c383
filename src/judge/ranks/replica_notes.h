#pragma once

#include <unordered_set>

#include "judge/ranks/communication.h"
#include "judge/ranks/names.h"
#include "match/op_type.h"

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

}  // namespace opdiff
