#pragma once

#include <memory>
#include <string_view>

#include "base/bytes.h"
#include "tensor/strided.h"

namespace opdiff {

// A part of a source, known to lie within it.
struct ByteRange {
  std::shared_ptr<const ByteSource> source;
  uint64_t offset_bytes = 0;
  uint64_t size_bytes = 0;
};

ByteRange WholeOf(std::shared_ptr<const ByteSource> source);
// The range without its first bytes, which must lie in it.
inline ByteRange After(const ByteRange& range, uint64_t skipped_bytes) {
  return {range.source, range.offset_bytes + skipped_bytes, range.size_bytes - skipped_bytes};
}

// The layout's offset counts from the start of the range. Throws unless every element lies within the range.
TensorPtr MakeTensorIn(const ByteRange& range, StridedLayout layout);

// Rejects a file whose content contradicts its format. `what` says what was found, and where.
[[noreturn]] void FailDamaged(const ByteSource& source, std::string_view what);

}  // namespace opdiff
