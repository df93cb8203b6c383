#pragma once

#include "match/pairing.h"

namespace opdiff {

// Pairs operators of equal name. Backward records pair in order within their stem, since recomputing activations
// shifts their call numbers.
Pairing PairByName(const Run& target, const Run& golden);

// Pairs tensors saved by hand by their names, and then without the names of wrappers, such as _orig_mod. If
// still no tensor pairs, one side may drop a prefix that all its tensors share, such as "state_dict.".
Pairing PairSavedTensors(const Run& target, const Run& golden);

}  // namespace opdiff
