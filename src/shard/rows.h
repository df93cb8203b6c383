#pragma once

#include "shard/side.h"

namespace opdiff::shard {

// Indices of a run's operators, in order.
using Lane = std::vector<uint32_t>;

// A run's operators, by micro-batch. There are always `passes` lanes.
std::vector<Lane> SplitPasses(const Run& run, size_t passes);

// Lines up the members of one stage, which have a lane each. An operator that the first member lacks is left out.
// Parents are indices into the result.
std::vector<Row> LineUp(Side& side, size_t stage, const std::vector<const Lane*>& lanes);

}  // namespace opdiff::shard
