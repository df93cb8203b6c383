#pragma once

#include "match/pairing.h"

namespace opdiff {

// Pairs operators of equal name. Backward records pair in order within their stem, since recomputing activations
// shifts their call numbers.
Pairing PairByName(const Run& target, const Run& golden);

// The same for tensors saved by hand. If no name pairs, one side may drop a prefix that all its names share, such as
// a wrapper's "module." or the stem of a folder's only file.
Pairing PairSavedTensors(const Run& target, const Run& golden);

}  // namespace opdiff
