#include "tensor/strided.h"

#include <algorithm>
#include <span>

#include "base/fail.h"

namespace opdiff {
namespace {

constexpr uint64_t kWindowBytes = 256 << 10;
// Reading this much in vain costs about as much as one more system call.
constexpr uint64_t kGapBytes = 4 << 10;

// Strides count elements.
struct Axis {
  uint64_t size;
  uint64_t stored_stride;
  uint64_t logical_stride;
};

// Drops axes of size 1 and merges neighbours that are contiguous, so that plain tensors have one axis.
std::vector<Axis> Simplify(const StridedLayout& layout) {
  std::vector<Axis> axes;
  uint64_t logical_stride = 1;
  for (size_t i = layout.shape.size(); i-- > 0;) {
    const auto size = static_cast<uint64_t>(layout.shape[i]);
    const uint64_t stride = layout.strides.empty() ? logical_stride : static_cast<uint64_t>(layout.strides[i]);
    if (size == 1) continue;
    if (!axes.empty() && stride == axes.back().size * axes.back().stored_stride) {
      axes.back().size *= size;
    } else {
      axes.push_back({size, stride, logical_stride});
    }
    logical_stride *= size;
  }
  if (axes.empty()) axes.push_back({1, 1, 1});
  std::reverse(axes.begin(), axes.end());
  return axes;
}

template <size_t kSize>
void Scatter(std::span<const Axis> box, const std::byte* from, std::byte* to) {
  const Axis axis = box.front();
  for (uint64_t i = 0; i < axis.size; ++i) {
    if (box.size() == 1) {
      std::memcpy(to + i * axis.logical_stride * kSize, from + i * axis.stored_stride * kSize, kSize);
    } else {
      Scatter<kSize>(box.subspan(1), from + i * axis.stored_stride * kSize, to + i * axis.logical_stride * kSize);
    }
  }
}

void ScatterBox(size_t element_bytes, std::span<const Axis> box, const std::byte* from, std::byte* to) {
  switch (element_bytes) {
    case 1:
      return Scatter<1>(box, from, to);
    case 2:
      return Scatter<2>(box, from, to);
    case 4:
      return Scatter<4>(box, from, to);
    case 8:
      return Scatter<8>(box, from, to);
    default:
      return Scatter<16>(box, from, to);
  }
}

class StridedTensor final : public Tensor {
 public:
  StridedTensor(std::shared_ptr<const ByteSource> source, const StridedLayout& layout)
      : Tensor(layout.dtype, layout.shape),
        source_(std::move(source)),
        axes_(Simplify(layout)),
        offset_bytes_(layout.offset_bytes),
        big_endian_(layout.big_endian) {}

  Access access() const override {
    if (!Contiguous()) return Access::kScattered;
    return source_->sequential() ? Access::kSequential : Access::kRandom;
  }

  void Read(uint64_t first, size_t count, std::byte* out) const override {
    const size_t element_bytes = SizeOf(dtype());
    if (Contiguous()) {
      source_->Read(offset_bytes_ + first * element_bytes, count * element_bytes, out);
    } else {
      Gather(first, count, out);
    }
    if (big_endian_) {
      const size_t part_bytes = SizeOf(Info(dtype()).part);
      for (size_t at = 0; at < count * element_bytes; at += part_bytes) std::reverse(out + at, out + at + part_bytes);
    }
  }

 private:
  bool Contiguous() const { return axes_.size() == 1 && axes_[0].stored_stride == 1; }

  // Cuts the range into boxes: each has whole inner axes and a part of one outer axis.
  void Gather(uint64_t first, uint64_t count, std::byte* out) const {
    std::vector<std::byte> window;
    while (count > 0) {
      const auto outer = std::find_if(axes_.begin(), axes_.end(), [&](const Axis& axis) {
        return first % axis.logical_stride == 0 && count >= axis.logical_stride;
      });
      std::vector<Axis> box(outer, axes_.end());
      box[0].size = std::min(count / outer->logical_stride, outer->size - first / outer->logical_stride % outer->size);
      uint64_t stored = 0;
      for (const Axis& axis : axes_) stored += first / axis.logical_stride % axis.size * axis.stored_stride;
      ReadBox(box, stored, out, window);
      const uint64_t done = box[0].size * outer->logical_stride;
      first += done;
      count -= done;
      out += done * SizeOf(dtype());
    }
  }

  // Halves the box along its widest stride until it is small and dense enough to be read in one piece.
  void ReadBox(std::span<Axis> box, uint64_t stored, std::byte* out, std::vector<std::byte>& window) const {
    const size_t element_bytes = SizeOf(dtype());
    uint64_t span_bytes = element_bytes;
    uint64_t useful_bytes = element_bytes;
    Axis* widest = nullptr;
    for (Axis& axis : box) {
      if (axis.size == 1) continue;
      span_bytes += (axis.size - 1) * axis.stored_stride * element_bytes;
      useful_bytes *= axis.size;
      if (widest == nullptr || axis.stored_stride > widest->stored_stride) widest = &axis;
    }
    if (widest == nullptr || span_bytes <= std::min(kWindowBytes, 2 * useful_bytes + widest->size * kGapBytes)) {
      if (window.size() < span_bytes) window.resize(span_bytes);
      source_->Read(offset_bytes_ + stored * element_bytes, span_bytes, window.data());
      ScatterBox(element_bytes, box, window.data(), out);
      return;
    }
    const uint64_t size = widest->size;
    const uint64_t half = size / 2;
    widest->size = half;
    ReadBox(box, stored, out, window);
    widest->size = size - half;
    ReadBox(box, stored + half * widest->stored_stride, out + half * widest->logical_stride * element_bytes, window);
    widest->size = size;
  }

  std::shared_ptr<const ByteSource> source_;
  std::vector<Axis> axes_;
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
  if (span) span = CheckedMulAdd(*span, SizeOf(layout.dtype), 0);
  if (!span) {
    Fail("{}: claims the impossible strides {} for shape {}; the file is damaged, so write it again", source_name,
         ShapeText(layout.strides), ShapeText(layout.shape));
  }
  return *span;
}

TensorPtr MakeStridedTensor(std::shared_ptr<const ByteSource> source, StridedLayout layout) {
  const uint64_t span_bytes = SpanBytes(layout, source->name());
  if (span_bytes == 0) {
    layout.offset_bytes = 0;
    layout.strides.clear();
  }
  source->Require(layout.offset_bytes, span_bytes);
  return std::make_shared<StridedTensor>(std::move(source), layout);
}

TensorPtr MakeMemoryTensor(DType dtype, Shape shape, std::string bytes) {
  return MakeStridedTensor(std::make_shared<MemorySource>("memory", std::move(bytes)), {dtype, std::move(shape)});
}

}  // namespace opdiff
