// The types of GGUF's tensors. Most hold blocks of codes along the fastest axis, each with its own scales.

#pragma once

#include <optional>
#include <string_view>

#include "formats/byte_range.h"
#include "tensor/quantized.h"

namespace opdiff::gguf {

struct Type {
  uint32_t id = 0;
  std::string_view name;
  uint32_t elements = 1;  // These two are of one block.
  uint32_t size_bytes = 0;
  std::optional<DType> plain;
  // The rest is unset for a plain type, and for one that is not decoded.
  int bits = 0;
  uint32_t group = 0;  // So many elements have one grid.
  void (*unpack)(const uint8_t* block, uint8_t* codes, CodeGrid* grids) = nullptr;
  std::vector<float> (*levels)() = nullptr;
};

// Null for an id that we do not know.
const Type* FindType(uint32_t id);

// `blocks` holds exactly those of this shape. With `calibrated`, the writer may not have taken the nearest codes.
QuantizedPtr MakeTensor(const Type& type, Shape shape, ByteRange blocks, bool calibrated);

}  // namespace opdiff::gguf
