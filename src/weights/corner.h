#pragma once

#include <algorithm>
#include <vector>

#include "tensor/decode.h"

namespace opdiff::weights {

// The first columns of some rows of a tensor, whose last axis is its columns. They are enough to tell what was done to
// it.
struct Corner {
  // It takes every `stride`-th row. Throws Error.
  Corner(const Tensor& tensor, uint64_t most_rows, uint64_t most_columns, uint64_t stride = 1)
      : width(tensor.shape().empty() ? 1 : tensor.shape().back()),
        rows(std::min(most_rows, (tensor.elements() / width + stride - 1) / stride)),
        columns(std::min(most_columns, width)) {
    for (uint64_t row = 0; row < rows; ++row)
      std::ranges::copy(ReadNumbers<float>(tensor, row * stride * width, columns), std::back_inserter(numbers));
  }

  double At(uint64_t row, uint64_t column) const { return numbers[row * columns + column]; }

  uint64_t width;  // Of the tensor.
  uint64_t rows;
  uint64_t columns;
  std::vector<float> numbers;
};

}  // namespace opdiff::weights
