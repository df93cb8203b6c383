#pragma once

#include "shard/experts.h"
#include "shard/side.h"

namespace opdiff::shard {

// Indices of a run's operators, in order.
using Lane = std::vector<uint32_t>;

// Makes the rows of a side whose grid is known. Each rank runs `passes` micro-batches: as members if side.passes says
// so too, and otherwise one after the other. Forward records go from the first stage to the last, and the rest back.
void MakeRows(Side& side, size_t passes, const DealtLists& lists);

}  // namespace opdiff::shard
