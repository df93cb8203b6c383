#pragma once

#include "diagnose/evidence.h"

namespace opdiff {

// Reads a float16 output again if its measurements leave room for an overflow, or for the first time if it has no
// golden. All zero for any other value.
Overflow FindOverflow(const MeasuredRuns& runs, const ValuePair& pair);

}  // namespace opdiff
