#pragma once

#include <vector>

#include "tensor/tensor.h"

namespace opdiff {

// Lazy rearrangements of a tensor's elements. Arguments that break a stated rule are our own bug: std::logic_error.

// The first elements in C order, in a shape that has no more than the tensor.
TensorPtr Reshaped(const TensorPtr& tensor, Shape shape);

// Axis i of the result is axis order[i] of the tensor.
TensorPtr Permuted(const TensorPtr& tensor, const std::vector<size_t>& order);

// Indices [start, start + size) of one axis.
TensorPtr Sliced(const TensorPtr& tensor, size_t axis, int64_t start, int64_t size);

// Whether `part` has the rank of `whole`, and no larger axis.
bool CanCrop(const Shape& whole, const Shape& part);
// The leading indices of every axis.
TensorPtr Cropped(const TensorPtr& tensor, const Shape& shape);

// At least one part. All have one dtype, and shapes that differ only along `axis`.
TensorPtr Concatenated(std::vector<TensorPtr> parts, size_t axis);

// With zero bytes around it along one axis: `before` indices of them, and more after it up to `size`.
TensorPtr Padded(const TensorPtr& tensor, size_t axis, int64_t before, int64_t size);

}  // namespace opdiff
