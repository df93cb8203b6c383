#include "tensor/strided.h"

#include <algorithm>

#include "base/format.h"
#include "base/limits.h"
#include "tensor/gather.h"

namespace opdiff {
namespace {

// Elements that follow each other in a source.
class DenseTensor final : public Tensor {
 public:
  DenseTensor(std::shared_ptr<const ByteSource> source, const StridedLayout& layout, Shape shape)
      : Tensor(layout.dtype, std::move(shape)),
        source_(std::move(source)),
        offset_bytes_(layout.offset_bytes),
        big_endian_(layout.big_endian) {}

  Access access() const override { return source_->sequential() ? Access::kSequential : Access::kRandom; }

  const std::byte* resident() const override {
    if (source_->resident() == nullptr || big_endian_) return nullptr;
    const std::byte* const first = source_->resident() + offset_bytes_;
    return std::bit_cast<uintptr_t>(first) % SizeOf(dtype()) == 0 ? first : nullptr;
  }

  std::optional<StoredPlace> place() const override {
    if (!source_->is_file() || big_endian_) return std::nullopt;
    return StoredPlace{source_->name(), offset_bytes_};
  }

  void Read(uint64_t first, size_t count, std::byte* out) const override {
    const size_t element_bytes = SizeOf(dtype());
    source_->Read(offset_bytes_ + first * element_bytes, count * element_bytes, out);
    if (big_endian_) {
      const size_t part_bytes = SizeOf(Info(dtype()).part);
      for (size_t at = 0; at < count * element_bytes; at += part_bytes) std::reverse(out + at, out + at + part_bytes);
    }
  }

 private:
  std::shared_ptr<const ByteSource> source_;
  uint64_t offset_bytes_;
  bool big_endian_;
};

}  // namespace

uint64_t SpanBytes(const StridedLayout& layout, const std::string& source_name) {
  const auto elements = CountElements(layout.shape);
  if (!elements) {
    Fail("{}: claims a tensor of the impossible shape {}; the file is damaged, so write it again", source_name,
         ShapeText(layout.shape));
  }
  if (*elements == 0 || layout.strides.empty()) return *elements * SizeOf(layout.dtype);
  std::optional<uint64_t> span;
  if (layout.strides.size() == layout.shape.size()) span = 1;
  for (size_t i = 0; span && i < layout.shape.size(); ++i) {
    if (layout.shape[i] == 1) continue;
    span = layout.strides[i] < 0 ? std::nullopt
                                 : CheckedMulAdd(static_cast<uint64_t>(layout.shape[i] - 1),
                                                 static_cast<uint64_t>(layout.strides[i]), *span);
  }
  if (!span || *span > kMaxElements) {
    Fail("{}: claims the impossible strides {} for shape {}; the file is damaged, so write it again", source_name,
         ShapeText(layout.strides), ShapeText(layout.shape));
  }
  return *span * SizeOf(layout.dtype);
}

TensorPtr MakeStridedTensor(std::shared_ptr<const ByteSource> source, StridedLayout layout) {
  const uint64_t span_bytes = SpanBytes(layout, source->name());
  if (span_bytes == 0) {
    layout.offset_bytes = 0;
    layout.strides.clear();
  }
  source->Require(layout.offset_bytes, span_bytes);
  if (layout.strides.empty() || layout.strides == RowMajorStrides(layout.shape)) {
    return std::make_shared<DenseTensor>(std::move(source), layout, std::move(layout.shape));
  }
  const auto span = static_cast<int64_t>(span_bytes / SizeOf(layout.dtype));
  Gathering gathering{std::make_shared<DenseTensor>(std::move(source), layout, Shape{span})};
  for (size_t i = 0; i < layout.shape.size(); ++i) {
    gathering.axes.push_back({static_cast<uint64_t>(layout.shape[i]), static_cast<uint64_t>(layout.strides[i])});
  }
  return Gathered(std::move(gathering));
}

}  // namespace opdiff
