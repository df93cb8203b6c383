#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace opdiff {

// One axis of a box of elements that is copied from where it is stored to its logical place. Strides count elements.
struct BoxAxis {
  uint64_t size;
  uint64_t stored_stride;
  uint64_t logical_stride;
};

// The axes are in logical order, and there may be none.
void ScatterBox(size_t element_bytes, std::span<const BoxAxis> box, const std::byte* from, std::byte* to);

}  // namespace opdiff
