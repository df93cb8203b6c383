#include "formats/byte_range.h"

#include <algorithm>

#include "base/format.h"

namespace opdiff {

ByteRange WholeOf(std::shared_ptr<const ByteSource> source) {
  const uint64_t size_bytes = source->size_bytes();
  return {std::move(source), 0, size_bytes};
}

TensorPtr MakeTensorIn(const ByteRange& range, StridedLayout layout) {
  const uint64_t span_bytes = SpanBytes(layout, range.source->name());
  const uint64_t held_bytes = range.size_bytes - std::min(range.size_bytes, layout.offset_bytes);
  if (span_bytes > held_bytes) {
    Fail("{}: truncated at byte {}: a {} tensor of shape {} needs {} bytes, but has {}; copy or write it again",
         range.source->name(), range.offset_bytes + range.size_bytes, Name(layout.dtype), ShapeText(layout.shape),
         span_bytes, held_bytes);
  }
  layout.offset_bytes += range.offset_bytes;
  return MakeStridedTensor(range.source, std::move(layout));
}

void FailDamaged(const ByteSource& source, std::string_view what) {
  Fail("{}: {}; the file is damaged, so copy or write it again", source.name(), what);
}

void ByteCursor::Require(uint64_t count) const {
  const uint64_t end = range_.offset_bytes + range_.size_bytes;
  if (count > end - offset()) {
    Fail("{}: truncated at byte {}, inside a value that starts at byte {}; copy or write it again",
         range_.source->name(), end, offset());
  }
}

void ByteCursor::Refill() {
  Require(1);
  buffer_offset_ = offset();
  used_ = 0;
  filled_ = std::min<uint64_t>(buffer_.size(), range_.offset_bytes + range_.size_bytes - buffer_offset_);
  range_.source->Read(buffer_offset_, filled_, buffer_.data());
}

uint64_t ByteCursor::Varint() {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const uint8_t byte = Byte();
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  FailDamaged(*range_.source, Format("a number that does not end, at byte {}", offset()));
}

void ByteCursor::Read(size_t count, char* out) {
  Require(count);
  for (size_t done = 0; done < count;) {
    if (used_ == filled_) Refill();
    const size_t piece = std::min(count - done, filled_ - used_);
    std::memcpy(out + done, &buffer_[used_], piece);
    used_ += piece;
    done += piece;
  }
}

void ByteCursor::Skip(uint64_t count) {
  Require(count);
  if (count <= filled_ - used_) {
    used_ += count;
  } else {
    buffer_offset_ = offset() + count;
    used_ = filled_ = 0;
  }
}

}  // namespace opdiff
