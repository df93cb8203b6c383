#pragma once

#include <memory>
#include <vector>

#include "tensor/tensor.h"

namespace opdiff {

// Held in memory, since each row of a product needs all of it.
struct RightFactor {
  size_t rows = 0;
  size_t columns = 0;
  std::vector<double> numbers;  // Row by row.
};

// tensor @ matrix, lazily: float64 for a float64 tensor, else float32. The tensor is real, and its last axis has
// `rows` elements.
TensorPtr RightMultiplied(const TensorPtr& tensor, std::shared_ptr<const RightFactor> matrix);

}  // namespace opdiff
