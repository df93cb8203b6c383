#pragma once

#include <memory>
#include <vector>

#include "base/bytes.h"
#include "tensor/tensor.h"

namespace opdiff {

// Element (i0, ..., in) lies at offset_bytes + SizeOf(dtype) * sum(ik * strides[k]).
struct StridedLayout {
  DType dtype;
  Shape shape;
  std::vector<int64_t> strides;  // Empty means C order. They may be 0 and may overlap.
  uint64_t offset_bytes = 0;
  bool big_endian = false;
};

// The bytes from the layout's first element to the end of its last. Throws, naming `source_name`, if the shape or the
// strides are impossible.
uint64_t SpanBytes(const StridedLayout& layout, const std::string& source_name);

// Throws, naming the source, unless every element lies within it.
TensorPtr MakeStridedTensor(std::shared_ptr<const ByteSource> source, StridedLayout layout);

}  // namespace opdiff
