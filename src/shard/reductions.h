#pragma once

#include "shard/side.h"

namespace opdiff::shard {

// Checks each all-reduce against the sum of what went in, and notes those that fail. One that may only have
// run in groups that we do not know gets a warning or a gap.
void CheckAllReduces(Side& side);

}  // namespace opdiff::shard
