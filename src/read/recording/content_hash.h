#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "tensor/tensor.h"

namespace opdiff {

// XXH3's 128 bits of a tensor's bytes. A recording takes tensors with one hash, type and size to be equal.
struct ContentHash {
  uint64_t high = 0;
  uint64_t low = 0;

  bool operator==(const ContentHash&) const = default;
  // The 32 digits that `xxh128sum` prints.
  std::string Text() const;
};

ContentHash HashOf(std::span<const std::byte> bytes);
// Throws Error if the tensor cannot be read.
ContentHash HashOf(const Tensor& tensor);

}  // namespace opdiff
