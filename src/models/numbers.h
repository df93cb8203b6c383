#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "measure/measure.h"
#include "tensor/decode.h"

namespace opdiff {

// What a model's tensors hold beside the entries of attention masks, which would swamp every norm.

// Hardly any activation is so far below zero.
inline constexpr double kDeepMask = -1e8;

// Of the finite elements that are no mask.
struct ValueRange {
  double lowest = 0;
  double highest = 0;
  double norm = 0;
  bool has_masks = false;

  double Magnitude() const { return std::max(-lowest, highest); }
};
ValueRange RangeOf(const Tensor& tensor);

// What a narrow type has in place of a mask is shallower, as -10,000 or -65,504. `masks` says that there are some.
Metrics MeasureBesideMasks(const TensorPtr& target, const TensorPtr& golden, bool masks, WorkerPool& pool);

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
