#pragma once

#include <optional>
#include <vector>

#include "judge/ranks/links.h"

namespace opdiff {

// How an error first got to a rank from another.
struct Arrival {
  Finding* fault = nullptr;
  int64_t from = 0;
  Link::End at;
};

// What reached a rank in one step.
struct Reach {
  Finding* fault = nullptr;        // The first, be it the rank's own.
  std::optional<Arrival> arrival;  // Nothing if the rank had gone wrong before.
};

// Follows each fault along the links, and so settles every candidate. Gives an item for each member.
std::vector<Reach> FollowFaults(Step& step, const std::vector<Link>& links);

}  // namespace opdiff
