#pragma once

#include <optional>
#include <span>

#include "tensor/tensor.h"

namespace opdiff {

// Stores numbers as a real dtype. Floats round to nearest, ties to even; integers are cut and clamped, and NaN is 0.
void Encode(DType dtype, std::span<const long double> numbers, std::byte* out);

// Converts the elements lazily. The dtypes must be equal or both real, and the two shapes must hold as many.
TensorPtr Converted(const TensorPtr& tensor, DType dtype, const Shape& shape);

// The first element that `dtype` cannot hold exactly. Both dtypes are real.
std::optional<long double> FirstLoss(const Tensor& tensor, DType dtype);

}  // namespace opdiff
