#pragma once

#include <optional>
#include <vector>

#include "judge/ranks/across.h"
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

// The name of the communication, or else of the tensor in which the error shows.
std::string WayOf(const RankState& member, const Arrival& arrival);

// The member's candidates must be settled.
RankMap::Row MapRow(const RankState& member, const Reach& reach);

// Keeps as many whole steps as there is room for: that of the first fault, then later ones, then earlier ones.
void TrimMap(RankMap& map);

}  // namespace opdiff
