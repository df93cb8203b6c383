#pragma once

#include "diagnose/replay/formula.h"
#include "diagnose/replay/products.h"

namespace opdiff::replay {

double RoundMantissa(double x, int bits, bool truncates);

// Whether casting `exact` to this type gives `stored`. Any NaN stands for any other. Throws CannotReplay where the cast
// is not defined, or not known.
bool IsCast(double stored, double exact, DType type);

// ConvolveBackToFilters, with the sum rounded to `type` after each sample.
Array ConvolveBackNarrowly(const Array& input, const Array& gradient, const Window& window, const Shape& filters,
                           DType type);

// A convolution's weight gradient, from a kernel that sums over the batch in the gradient's own type.
Array NarrowlySummedFilters(Call& call);

}  // namespace opdiff::replay
