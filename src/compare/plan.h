#pragma once

#include <string>
#include <vector>

#include "read/source.h"

namespace opdiff {

struct PlacePair {
  RunPlace target;
  RunPlace golden;
};

// Which run is compared with which.
struct Plan {
  Source target;
  Source golden;
  std::vector<PlacePair> pairs;   // By step, then rank. Never empty.
  std::vector<std::string> gaps;  // Steps and ranks without a partner.
  std::vector<std::string> warnings;
};

// Inclusive ranges of numbers. Empty means all.
using Ranges = std::vector<std::pair<int64_t, int64_t>>;

struct RunFilter {
  Ranges steps;
  Ranges ranks;
};

// Pairs steps and ranks by number. Unequal numbers pair only where a path chooses one and the other side has one.
// Throws Error if nothing pairs.
Plan MakePlan(Source target, Source golden, const RunFilter& filter = {});
Plan MakePlan(const Path& target, const Path& golden, const RunFilter& filter = {});

}  // namespace opdiff
