#include "tensor/gather.h"

#include <algorithm>
#include <span>
#include <utility>

#include "tensor/scatter.h"

namespace opdiff {
namespace {

constexpr uint64_t kWindowBytes = 256 << 10;
// Reading this much in vain costs about as much as one more system call.
constexpr uint64_t kGapBytes = 4 << 10;
constexpr uint64_t kLineBytes = 64;

struct Axis : StoredAxis {
  uint64_t logical_stride = 1;

  uint64_t Place(uint64_t j) const { return tile == 0 ? j * stride : j / tile * tile_stride + j % tile * stride; }
};

// Copies boxes of a gathering to their logical places, through a window on the stored elements.
class BoxReader {
 public:
  // The window is taken from the thread while in use, because the stored tensor may be a gathered one too.
  explicit BoxReader(const Tensor& stored)
      : stored_(stored), element_bytes_(SizeOf(stored.dtype())), window_(std::exchange(SpareWindow(), {})) {}
  BoxReader(const BoxReader&) = delete;
  BoxReader& operator=(const BoxReader&) = delete;
  ~BoxReader() { SpareWindow() = std::move(window_); }

  // Splits each tiled axis into a part of a tile, whole tiles, and a part of a tile, all of which have plain strides.
  void Read(std::span<const Axis> axes, uint64_t place, std::byte* out) {
    if (axes.empty()) return ReadDense(place, out);
    const Axis& axis = axes.front();
    for (uint64_t done = 0; done < axis.size;) {
      const uint64_t j = axis.start + done;
      const uint64_t left = axis.size - done;
      const uint64_t run = axis.tile == 0 ? left : std::min(left, axis.tile - j % axis.tile);
      const uint64_t runs = run == axis.tile ? left / run : 1;
      box_.push_back({runs, axis.tile_stride, run * axis.logical_stride});
      box_.push_back({run, axis.stride, axis.logical_stride});
      Read(axes.subspan(1), place + axis.Place(j), out + done * axis.logical_stride * element_bytes_);
      box_.resize(box_.size() - 2);
      done += runs * run;
    }
  }

 private:
  static std::vector<std::byte>& SpareWindow() {
    thread_local std::vector<std::byte> spare;
    return spare;
  }

  // Halves the box along its widest stride until it is small and dense enough to be read in one piece.
  void ReadDense(uint64_t place, std::byte* out) {
    uint64_t span = 1;
    uint64_t useful = 1;
    BoxAxis* widest = nullptr;
    for (BoxAxis& axis : box_) {
      if (axis.size == 1) continue;
      span += (axis.size - 1) * axis.stored_stride;
      useful *= axis.size;
      if (widest == nullptr || axis.stored_stride > widest->stored_stride) widest = &axis;
    }
    const uint64_t span_bytes = span * element_bytes_;
    if (widest == nullptr ||
        span_bytes <= std::min(kWindowBytes, 2 * useful * element_bytes_ + widest->size * kGapBytes)) {
      if (window_.size() < span_bytes) window_.resize(span_bytes);
      stored_.Read(place, span, window_.data());
      ScatterBox(element_bytes_, box_, window_.data(), out);
      return;
    }
    const uint64_t run = span - (widest->size - 1) * widest->stored_stride;
    if (run * widest->size <= 2 * useful && Pitch(run) * widest->size * element_bytes_ <= kWindowBytes) {
      return ReadRuns(*widest, run, place, out);
    }
    const uint64_t size = widest->size;
    const uint64_t half = size / 2;
    widest->size = half;
    ReadDense(place, out);
    widest->size = size - half;
    ReadDense(place + half * widest->stored_stride, out + half * widest->logical_stride * element_bytes_);
    widest->size = size;
  }

  // A power of two would put every run in the same sets of the cache.
  uint64_t Pitch(uint64_t run) const { return run + kLineBytes / element_bytes_; }

  // Packs dense runs that lie far apart into the window, so that a transposed matrix is still copied in squares.
  void ReadRuns(BoxAxis& apart, uint64_t run, uint64_t place, std::byte* out) {
    const uint64_t pitch_bytes = Pitch(run) * element_bytes_;
    if (window_.size() < apart.size * pitch_bytes) window_.resize(apart.size * pitch_bytes);
    for (uint64_t i = 0; i < apart.size; ++i) {
      stored_.Read(place + i * apart.stored_stride, run, window_.data() + i * pitch_bytes);
    }
    const uint64_t stride = std::exchange(apart.stored_stride, Pitch(run));
    ScatterBox(element_bytes_, box_, window_.data(), out);
    apart.stored_stride = stride;
  }

  const Tensor& stored_;
  size_t element_bytes_;
  std::vector<std::byte> window_;
  std::vector<BoxAxis> box_;
};

Shape ShapeOf(const Gathering& gathering) {
  Shape shape;
  for (const StoredAxis& axis : gathering.axes) shape.push_back(static_cast<int64_t>(axis.size));
  return shape;
}

class GatheredTensor final : public Tensor {
 public:
  explicit GatheredTensor(Gathering gathering)
      : Tensor(gathering.stored->dtype(), ShapeOf(gathering)), gathering_(std::move(gathering)) {
    if (elements() > 0) {
      for (size_t i = gathering_.axes.size(); i-- > 0;) AddOuterAxis({gathering_.axes[i]});
    }
    if (axes_.empty()) axes_.push_back({{.size = 1, .stride = 1}});
    std::reverse(axes_.begin(), axes_.end());
  }

  const Gathering& gathering() const { return gathering_; }

  Access access() const override { return Contiguous() ? gathering_.stored->access() : Access::kScattered; }

  // Cuts the range into boxes: each has whole inner axes and a part of one outer axis.
  void Read(uint64_t first, size_t count, std::byte* out) const override {
    if (count == 0) return;
    if (Contiguous()) return gathering_.stored->Read(origin_ + first, count, out);
    BoxReader reader(*gathering_.stored);
    while (count > 0) {
      const auto index = [&](const Axis& axis) { return first / axis.logical_stride % axis.size; };
      uint64_t place = origin_;
      auto outer = axes_.begin();
      for (; first % outer->logical_stride != 0 || count < outer->logical_stride; ++outer) {
        place += outer->Place(outer->start + index(*outer));
      }
      std::vector<Axis> box(outer, axes_.end());
      box[0].start += index(*outer);
      box[0].size = std::min(count / outer->logical_stride, outer->size - index(*outer));
      reader.Read(box, place, out);
      const uint64_t done = box[0].size * outer->logical_stride;
      first += done;
      count -= done;
      out += done * SizeOf(dtype());
    }
  }

 private:
  bool Contiguous() const { return axes_.size() == 1 && axes_[0].tile == 0 && axes_[0].stride == 1; }

  // Drops axes of size 1 and tiles that change nothing, and merges neighbours that are contiguous.
  void AddOuterAxis(Axis axis) {
    if (axis.tile == 0 || axis.tile_stride == axis.tile * axis.stride ||
        axis.start % axis.tile + axis.size <= axis.tile) {
      origin_ += axis.Place(axis.start);
      axis = {{.size = axis.size, .stride = axis.stride}};
    }
    if (axis.size == 1) return;
    if (!axes_.empty()) {
      Axis& inner = axes_.back();
      if (axis.tile == 0 && inner.tile == 0 && axis.stride == inner.size * inner.stride) {
        inner.size *= axis.size;
        return;
      }
      axis.logical_stride = inner.size * inner.logical_stride;
    }
    axes_.push_back(axis);
  }

  Gathering gathering_;
  std::vector<Axis> axes_;
  uint64_t origin_ = 0;
};

}  // namespace

TensorPtr Gathered(Gathering gathering) { return std::make_shared<GatheredTensor>(std::move(gathering)); }

Gathering GatheringOf(const TensorPtr& tensor) {
  if (const auto* gathered = dynamic_cast<const GatheredTensor*>(tensor.get())) return gathered->gathering();
  Gathering gathering{tensor};
  const std::vector<int64_t> strides = RowMajorStrides(tensor->shape());
  for (size_t i = 0; i < strides.size(); ++i) {
    gathering.axes.push_back({static_cast<uint64_t>(tensor->shape()[i]), static_cast<uint64_t>(strides[i])});
  }
  return gathering;
}

}  // namespace opdiff
