#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tensor/decode.h"
#include "tensor/tensor.h"

namespace opdiff {

// Reads a tensor in order, until `found(first, numbers)` is true of a block. The numbers are as ReadNumbers gives them.
template <typename Real, typename Predicate>
bool AnyBlock(const Tensor& tensor, const Predicate& found) {
  constexpr uint64_t kBlockElements = 16 << 10;
  for (uint64_t first = 0; first < tensor.elements(); first += kBlockElements) {
    if (found(first, ReadNumbers<Real>(tensor, first, std::min(kBlockElements, tensor.elements() - first))))
      return true;
  }
  return false;
}

template <typename Real, typename Visitor>
void ForEachBlock(const Tensor& tensor, const Visitor& visit) {
  AnyBlock<Real>(tensor, [&](uint64_t first, const std::vector<Real>& numbers) {
    visit(first, numbers);
    return false;
  });
}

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
