#include "formats/byte_range.h"

#include "base/fail.h"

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

}  // namespace opdiff
