#pragma once

#include <algorithm>
#include <vector>

#include "tensor/tensor.h"

namespace opdiff {

// Whether two tensors have one dtype, and the same bits in flat order. Throws Error if one cannot be read.
inline bool SameBytes(const Tensor& a, const Tensor& b) {
  constexpr uint64_t kBlockElements = 64 << 10;
  if (a.dtype() != b.dtype() || a.elements() != b.elements()) return false;
  std::vector<std::byte> left;
  std::vector<std::byte> right;
  for (uint64_t first = 0; first < a.elements() && left == right; first += kBlockElements) {
    const size_t count = std::min(kBlockElements, a.elements() - first);
    left.resize(count * SizeOf(a.dtype()));
    right.resize(left.size());
    a.Read(first, count, left.data());
    b.Read(first, count, right.data());
  }
  return left == right;
}

}  // namespace opdiff
