#pragma once

#include "match/pairing.h"

namespace opdiff {

// Pairs operators of equal name. Backward records pair in order within their stem, since recomputing activations
// shifts their call numbers.
Pairing PairByName(const Run& target, const Run& golden);

}  // namespace opdiff
