#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tensor/tensor.h"

namespace opdiff {

// Where the indices of one logical axis lie among stored elements. With j = start + index, that is j * stride, or if
// the axis is cut into tiles, j / tile * tile_stride + j % tile * stride.
struct StoredAxis {
  uint64_t size = 1;
  uint64_t stride = 0;
  uint64_t tile = 0;
  uint64_t tile_stride = 0;
  uint64_t start = 0;
};

// An element is the one of `stored`, counted in C order, at the sum of the places of its indices.
struct Gathering {
  TensorPtr stored;
  std::vector<StoredAxis> axes;
};

// The shape must be valid, and every element must lie within `stored`.
TensorPtr Gathered(Gathering gathering);

// A gathering that gives this tensor. For a gathered one it is its own, so that a view of a view costs no more.
Gathering GatheringOf(const TensorPtr& tensor);

// One axis of a box of elements that is copied from where it is stored to its logical place. Strides count elements.
struct BoxAxis {
  uint64_t size;
  uint64_t stored_stride;
  uint64_t logical_stride;
};

// The axes are in logical order, and there may be none.
void ScatterBox(size_t element_bytes, std::span<const BoxAxis> box, const std::byte* from, std::byte* to);

}  // namespace opdiff
