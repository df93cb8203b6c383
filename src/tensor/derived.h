#pragma once

#include <functional>

#include "tensor/tensor.h"

namespace opdiff {

// Lazy tensors that are computed from others, element by element.

// `compute` does the work of Tensor::Read, and is never asked for nothing.
using Compute = std::function<void(uint64_t first, size_t count, std::byte* out)>;
TensorPtr Computed(DType dtype, Shape shape, Access access, Compute compute);

// One uint8 for each of the first bits of a tensor of bytes, the most significant bit first.
TensorPtr UnpackedBits(const TensorPtr& bytes, Shape shape);

// Integers wrap around; bool and the unsigned float8_e8m0fnu stay as they are.
TensorPtr Negated(const TensorPtr& tensor);
TensorPtr Conjugated(const TensorPtr& tensor);

// As float32 or complex64, which is exact for every narrower float.
TensorPtr Widened(const TensorPtr& tensor);
// As float64 or complex128.
TensorPtr AsFloat64(const TensorPtr& tensor);

// (code - zero point) * scale, as float32. The three are real, and have one shape.
TensorPtr Dequantized(const TensorPtr& codes, const TensorPtr& scales, const TensorPtr& zero_points);

}  // namespace opdiff
