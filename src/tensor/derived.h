#pragma once

#include "tensor/tensor.h"

namespace opdiff {

// Lazy tensors that are computed from others, element by element.

// Integers wrap around; bool and the unsigned float8_e8m0fnu stay as they are.
TensorPtr Negated(const TensorPtr& tensor);
TensorPtr Conjugated(const TensorPtr& tensor);

// As float32 or complex64, which is exact for every narrower float.
TensorPtr Widened(const TensorPtr& tensor);

// (code - zero point) * scale, as float32. The three are real, and have one shape.
TensorPtr Dequantized(const TensorPtr& codes, const TensorPtr& scales, const TensorPtr& zero_points);

}  // namespace opdiff
