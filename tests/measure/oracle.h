#pragma once

#include "measure/arrays.h"
#include "measure/metrics.h"

namespace opdiff {

// Measures the pair with every kernel that this machine supports, and expects what a plain long double loop gives:
//   counts                 exactly
//   norms and distance     within 1e-12, relatively (a batch's 4096 float64 additions can lose 4096 * 2^-53 = 5e-13)
//   cosine                 within 2e-12
//   maxima                 within 1e-15, relatively
//   error sums             within 1e-12, relatively; each ratio error may be off by another 3e-16
//   mean and deviation     within 1e-12 of the magnitude; within 1e-9, relatively
//   divergence             within 1e-12, absolutely and relatively
// Returns the last kernel's result.
Metrics CheckAgainstOracle(const Array& target, const Array& golden, bool skip_masks = false);

}  // namespace opdiff
