#pragma once

#include "measure/arrays.h"
#include "measure/metrics.h"

namespace opdiff {

// Measures the pair with every kernel that this machine supports, and expects what a plain long double loop gives:
//   counts                 exactly
//   norms and distance     within 1e-12, relatively (a batch's 4096 float64 additions can lose 4096 * 2^-53 = 5e-13)
//   cosine                 within 2e-12
//   maxima                 within 1e-15, relatively
// Returns the last kernel's result.
Metrics CheckAgainstOracle(const Array& target, const Array& golden, bool skip_masks = false);

}  // namespace opdiff
