#pragma once

#include "diagnose/evidence.h"

namespace opdiff {

// Of a product with float weights: the root mean square of its output, if its input were white noise of size 1. It
// reads a sample of the weights. 0 if they were not dumped.
double GainOfWeights(const Run& run, const Operator& op);

// Reads a float16 output again if its measurements leave room for an overflow, or for the first time if it has no
// golden. All zero for any other value.
Overflow FindOverflow(const MeasuredRuns& runs, const ValuePair& pair);

}  // namespace opdiff
