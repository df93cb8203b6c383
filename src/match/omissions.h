#pragma once

#include <string_view>
#include <unordered_set>

#include "run/run.h"

namespace opdiff {

// What one of our recordings holds and msprobe leaves out: the model's outermost module, and calls that only make or
// move data. A dump that lacks them has not ended early.
class Omissions {
 public:
  Omissions(const Run& own, const Run& other);

  // Whether the other run's recorder would not have kept this operator of `own`.
  bool Cover(const Operator& op) const;

 private:
  bool lacks_root_ = false;
  bool lacks_movers_ = false;
  std::unordered_set<std::string_view> other_types_;
};

}  // namespace opdiff
