#pragma once

#include "judge/ranks/across.h"
#include "judge/ranks/follow.h"

namespace opdiff {

// The name of the communication, or else of the tensor in which the error shows.
std::string WayOf(const RankState& member, const Arrival& arrival);

// The member's candidates must be settled.
RankMap::Row MapRow(const RankState& member, const Reach& reach);

// Keeps as many whole steps as there is room for: that of the first fault, then later ones, then earlier ones.
void TrimMap(RankMap& map);

}  // namespace opdiff
