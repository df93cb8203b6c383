#pragma once

#include <cstddef>

#include "measure/sums.h"
#include "tensor/dtype.h"

namespace opdiff {

// Measures stored elements one by one, in long double. It serves what float64 lanes cannot: complex numbers, integers
// beyond 2^53, and values whose squares overflow or underflow. Relative errors are in float64.
Totals MeasureCarefully(DType target_dtype, const std::byte* target, DType golden_dtype, const std::byte* golden,
                        size_t count, bool skip_masks);

ExtraTotals MeasureExtrasCarefully(DType target_dtype, const std::byte* target, DType golden_dtype,
                                   const std::byte* golden, size_t count);

}  // namespace opdiff
