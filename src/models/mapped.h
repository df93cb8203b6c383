#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tensor/decode.h"

namespace opdiff {

// Lazy tensors of real numbers that are worked out in double.

// `fill` gives the elements from `first` on. The dtype is float32 or float64.
TensorPtr Filled(Shape shape, std::function<void(uint64_t first, std::span<double> out)> fill,
                 DType dtype = DType::kFloat32);

// `map` takes an element's place and its value. The result is float64 if the tensor is, and otherwise float32.
template <typename Map>
TensorPtr Mapped(const TensorPtr& tensor, Map map) {
  const auto fill = [tensor, map](uint64_t first, std::span<double> out) {
    const std::vector<double> numbers = ReadNumbers<double>(*tensor, first, out.size());
    for (size_t i = 0; i < out.size(); ++i) out[i] = map(first + i, numbers[i]);
  };
  return Filled(tensor->shape(), fill, tensor->dtype() == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32);
}

}  // namespace opdiff
