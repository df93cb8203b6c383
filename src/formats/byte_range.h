#pragma once

#include <array>
#include <cstdint>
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

// Reads a range from start to end in small pieces, through a buffer. Every call throws rather than pass the end.
class ByteCursor {
 public:
  // `range` must outlive the cursor.
  explicit ByteCursor(const ByteRange& range) : range_(range), buffer_offset_(range.offset_bytes) {}

  // The offset counts from the start of the source, not of the range.
  uint64_t offset() const { return buffer_offset_ + used_; }
  bool AtEnd() const { return offset() == range_.offset_bytes + range_.size_bytes; }

  uint8_t Byte() {
    if (used_ == filled_) Refill();
    return buffer_[used_++];
  }

  // An unsigned little-endian number of up to 8 bytes.
  uint64_t Little(size_t size_bytes) {
    uint64_t value = 0;
    for (size_t i = 0; i < size_bytes; ++i) value |= uint64_t{Byte()} << (8 * i);
    return value;
  }

  // Reads a protobuf varint.
  uint64_t Varint();

  void Read(size_t count, char* out);
  void Skip(uint64_t count);

 private:
  void Require(uint64_t count) const;
  void Refill();

  const ByteRange& range_;
  uint64_t buffer_offset_;
  size_t used_ = 0;
  size_t filled_ = 0;
  std::array<uint8_t, 8 << 10> buffer_;
};

}  // namespace opdiff
