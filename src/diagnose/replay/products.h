#pragma once

#include <array>

#include "diagnose/replay/array.h"

namespace opdiff::replay {

// The most multiplications of a product that is not folded, which take about a second.
inline constexpr double kMostWork = 2e10;

// A random projection: shortens an axis to `buckets`, adding each slice to one bucket with a fixed random sign. Every
// element still counts, and an error keeps its expected L2 norm. Folding a product's operand folds its result alike,
// at a fraction of the cost.
Array Fold(const Array& source, int64_t axis, int64_t buckets);

// [..., n, k] times [..., k, m], with the leading axes broadcast. With `transposed`, the second is [..., m, k].
Array Matmul(const Array& a, const Array& b, bool transposed = false);

// The transpose of [..., n, p] times [..., n, q].
Array TransposedMatmul(const Array& a, const Array& b);

// For up to three spatial axes; absent ones come first.
struct Window {
  std::array<int64_t, 3> stride = {1, 1, 1};
  std::array<int64_t, 3> padding = {0, 0, 0};
  std::array<int64_t, 3> dilation = {1, 1, 1};

  bool operator==(const Window&) const = default;
};

// Images are [batch, channels, ...] and filters [out channels, in channels of a group, ...]. `output` gives only the
// spatial lengths of the result.
Array Convolve(const Array& input, const Array& filters, const Window& window, const Shape& output);
Array ConvolveBackToInput(const Array& gradient, const Array& filters, const Window& window, const Shape& input);
Array ConvolveBackToFilters(const Array& input, const Array& gradient, const Window& window, const Shape& filters);

}  // namespace opdiff::replay
