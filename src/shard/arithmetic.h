#pragma once

#include <vector>

#include "tensor/tensor.h"

// The lazy arithmetic that joining takes.
namespace opdiff::shard {

// The sum of tensors of one size, over `divisor`. It is worked out in float64, and kept as float32 if no term is wider.
TensorPtr Summed(std::vector<TensorPtr> terms, double divisor);

// A vector in each row of a tensor, whose last axis is as long.
TensorPtr Repeated(const TensorPtr& row, const Shape& shape);

// The same tensors, as float64 if their dtypes differ.
std::vector<TensorPtr> OfOneType(std::vector<TensorPtr> tensors);

}  // namespace opdiff::shard
