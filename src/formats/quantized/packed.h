// The parts from which the quantized layouts of safetensors files are built: codes that share words, and a matrix of
// codes with a grid for each block.

#pragma once

#include <span>
#include <vector>

#include "tensor/quantized.h"

namespace opdiff {

// Each row of `words` is a stream of bits, which starts with `columns` codes, the first in the lowest bits. This gives
// them as uint8. Only codes of four bits may have the first in the upper half of each byte.
TensorPtr UnpackedColumns(const TensorPtr& words, int bits, int64_t columns, bool high_first = false);

// Each row of a matrix of int32 holds eight rows of four-bit codes, in the order 0, 2, 4, 6, 1, 3, 5, 7.
TensorPtr UnpackedAwqRows(const TensorPtr& words);

// The same bytes as another type of that size.
TensorPtr Reinterpreted(const TensorPtr& tensor, DType dtype);

// A stack of matrices, in which an element is (level - zero) * scale * CodeFormat::global_scale.
struct PackedMatrices {
  Shape shape;       // Of the result.
  TensorPtr codes;   // They have one byte each, and are int8 or else index the format's levels.
  int64_t rows = 1;  // These two are of one matrix.
  int64_t columns = 1;
  int64_t block_rows = 1;  // The last blocks of a matrix may be smaller.
  int64_t block_columns = 1;
  TensorPtr scales;              // One for each block, in C order.
  TensorPtr zeros;               // Likewise, or one for all. It may be null.
  float zero = 0;                // This is added to them.
  int zero_bits = 0;             // If it is set, that sum wraps around in so many bits.
  std::vector<uint16_t> groups;  // By column, its block. It is empty if the blocks are in order.
};

// The sizes must fit each other.
QuantizedPtr MakeQuantized(PackedMatrices matrices, CodeFormat format);

}  // namespace opdiff
