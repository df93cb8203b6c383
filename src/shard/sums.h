#pragma once

#include "shard/side.h"

namespace opdiff::shard {

// A partial sum that adds up to the golden is healthy only if the ranks go on to add it up. One that they use as it
// is becomes a replica, and so a finding.
void RequireReductions(Side& side);

// Notes a bias that each rank adds to its partial sum, and a weight that is sliced unlike its twins in other layers.
void CheckWeights(Side& side);

// Checks each all-reduce against the sum of what went in, and notes those that fail. One that may only have
// run in groups that we do not know gets a warning or a gap.
void CheckAllReduces(Side& side);

}  // namespace opdiff::shard
