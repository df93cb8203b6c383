#pragma once

#include <algorithm>

#include "measure/measure.h"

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

}  // namespace opdiff
