#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tensor/decode.h"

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

}  // namespace opdiff
