#pragma once

#include <complex>
#include <cstdint>
#include <string>
#include <vector>

#include "tensor/tensor.h"

namespace opdiff {

using Element = std::complex<long double>;
using Values = std::vector<Element>;

// Stored elements and what they mean, worked out without the decoders under test.
struct Array {
  DType dtype;
  std::string bytes;
  Values values;

  TensorPtr ToTensor() const;
};

// Rounds each value to a near one that the dtype holds. Integers must be in range; unsigned dtypes drop the sign.
Array MakeArray(DType dtype, const Values& values);

// Every code of a float of 8 or 16 bits, in order.
Array EveryPattern(DType dtype);

// Complex values whose parts lie between -magnitude and magnitude. Real dtypes keep the real part.
Values RandomValues(size_t count, long double magnitude, uint64_t seed);

// Relative errors of up to 1%, so on both sides of each threshold. Every fifth value is left as it is.
Values Perturbed(Values values, uint64_t seed);

}  // namespace opdiff
