#pragma once

#include <string>

#include "tensor/tensor.h"

namespace opdiff {

enum class SparseLayout : uint8_t { kCoordinates, kCompressedRows, kCompressedColumns };

// The leading axes of `shape` are sparse. Each entry holds a dense block over the others, if there are any.
struct SparseParts {
  SparseLayout layout;
  Shape shape;
  TensorPtr starts;       // Compressed layouts: the first entry of each row or column, and the count of entries.
  TensorPtr indices;      // Coordinates: [sparse axes, entries]. Compressed layouts: [entries].
  TensorPtr values;       // [entries, dense axes...].
  bool distinct = false;  // Whether it is known that no two entries have one place.
};

// The dense tensor, in which entries at one place add up. If they may have to, floats narrower than 32 bits widen to
// float32. The first read loads all the parts. Throws, naming the source, if they do not fit each other.
TensorPtr Densified(SparseParts parts, const std::string& source_name);

}  // namespace opdiff
