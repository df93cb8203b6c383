#pragma once

#include "base/worker_pool.h"
#include "diagnose/pattern/shapes.h"
#include "shard/side.h"

namespace opdiff::shard {

// The member whose share of a tensor is far worse than that of any other rank, if there is one. Shares are held against
// the partner, or, where that cannot tell, an output against a replay of the member's own inputs.
std::optional<size_t> MemberAtFault(const Row& row, const Cell& cell, WorkerPool& pool);

// One factor or offset that explains the error of a member's slice, which in the whole tensor is just a region.
pattern::Found PatternOfShare(const Cell& cell, size_t member);

}  // namespace opdiff::shard
