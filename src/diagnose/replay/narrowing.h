#pragma once

#include "diagnose/replay/call.h"
#include "diagnose/replay/products.h"

namespace opdiff::replay {

double RoundMantissa(double x, int bits, bool truncates);

// ConvolveBackToFilters, with the sum rounded to `type` after each sample.
Array ConvolveBackNarrowly(const Array& input, const Array& gradient, const Window& window, const Shape& filters,
                           DType type);

// A convolution's weight gradient, from a kernel that sums over the batch in the gradient's own type.
Array NarrowlySummedFilters(Call& call);

}  // namespace opdiff::replay
