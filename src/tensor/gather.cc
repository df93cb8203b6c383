#include "tensor/gather.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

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

// The compiler's own vectors, of a size that every x86-64 and AArch64 has. Copying is bound by memory beyond that.
constexpr size_t kVectorBytes = 16;
using Vector [[gnu::vector_size(kVectorBytes)]] = uint8_t;

// Elements of kSize bytes from a and b in turn, from the lower half of each or from the upper.
template <size_t kSize, size_t kHalf, size_t... kByte>
Vector Interleave(Vector a, Vector b, std::index_sequence<kByte...>) {
  return __builtin_shufflevector(
      a, b,
      (kByte / kSize % 2 * kVectorBytes + kHalf * kVectorBytes / 2 + kByte / (2 * kSize) * kSize + kByte % kSize)...);
}

// Transposes a square of one vector a side. Each round of interleaving moves one bit of the row into the column.
template <size_t kSize>
void TransposeSquare(const std::byte* from, size_t from_step, std::byte* to, size_t to_step) {
  constexpr size_t kLanes = kVectorBytes / kSize;
  constexpr auto kBytes = std::make_index_sequence<kVectorBytes>();
  Vector rows[kLanes];
#pragma GCC unroll 16
  for (size_t i = 0; i < kLanes; ++i) std::memcpy(&rows[i], from + i * from_step, kVectorBytes);
#pragma GCC unroll 4
  for (size_t round = 1; round < kLanes; round *= 2) {
    Vector next[kLanes];
#pragma GCC unroll 8
    for (size_t i = 0; i < kLanes / 2; ++i) {
      next[2 * i] = Interleave<kSize, 0>(rows[i], rows[i + kLanes / 2], kBytes);
      next[2 * i + 1] = Interleave<kSize, 1>(rows[i], rows[i + kLanes / 2], kBytes);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
#pragma GCC unroll 16
  for (size_t i = 0; i < kLanes; ++i) std::memcpy(to + i * to_step, &rows[i], kVectorBytes);
}

// `rows` is contiguous where it is stored, and `columns` in its logical place. A last square overlaps its neighbour.
template <size_t kSize>
void Transpose(BoxAxis rows, BoxAxis columns, const std::byte* from, std::byte* to) {
  constexpr uint64_t kLanes = kVectorBytes / kSize;
  // Writes whole cache lines of a few rows at a time.
  constexpr uint64_t kColumnsAtOnce = 64;
  const size_t from_step = columns.stored_stride * kSize;
  const size_t to_step = rows.logical_stride * kSize;
  for (uint64_t band = 0; band < columns.size; band += kColumnsAtOnce) {
    const uint64_t band_end = std::min(columns.size, band + kColumnsAtOnce);
    for (uint64_t i = 0; i < rows.size; i += kLanes) {
      const uint64_t row = std::min(i, rows.size - kLanes);
      for (uint64_t j = band; j < band_end; j += kLanes) {
        const uint64_t column = std::min(j, columns.size - kLanes);
        TransposeSquare<kSize>(from + column * from_step + row * kSize, from_step, to + row * to_step + column * kSize,
                               to_step);
      }
    }
  }
}

template <size_t kSize>
void ScatterPlane(BoxAxis rows, BoxAxis columns, const std::byte* from, std::byte* to) {
  const auto each_row = [&](auto copy) {
    for (uint64_t i = 0; i < rows.size; ++i) {
      copy(to + i * rows.logical_stride * kSize, from + i * rows.stored_stride * kSize);
    }
  };
  if (columns.logical_stride == 1 && columns.stored_stride == 1) {
    // The row of a tile has this size in nearly every tiled tensor, and a known size needs no call.
    constexpr size_t kTileRowBytes = 32;
    const size_t run_bytes = columns.size * kSize;
    if (run_bytes == kTileRowBytes) {
      return each_row([](std::byte* out, const std::byte* in) { std::memcpy(out, in, kTileRowBytes); });
    }
    return each_row([&](std::byte* out, const std::byte* in) { std::memcpy(out, in, run_bytes); });
  }
  if constexpr (kSize < kVectorBytes) {
    const bool fills_vectors = std::min(rows.size, columns.size) * kSize >= kVectorBytes;
    if (fills_vectors && columns.logical_stride == 1 && rows.stored_stride == 1) {
      return Transpose<kSize>(rows, columns, from, to);
    }
  }
  each_row([&](std::byte* out, const std::byte* in) {
    for (uint64_t i = 0; i < columns.size; ++i) {
      std::memcpy(out + i * columns.logical_stride * kSize, in + i * columns.stored_stride * kSize, kSize);
    }
  });
}

template <size_t kSize>
void Scatter(std::span<const BoxAxis> box, const std::byte* from, std::byte* to) {
  if (box.size() == 2) return ScatterPlane<kSize>(box[0], box[1], from, to);
  const BoxAxis axis = box.front();
  for (uint64_t i = 0; i < axis.size; ++i) {
    Scatter<kSize>(box.subspan(1), from + i * axis.stored_stride * kSize, to + i * axis.logical_stride * kSize);
  }
}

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

void ScatterBox(size_t element_bytes, std::span<const BoxAxis> box, const std::byte* from, std::byte* to) {
  std::vector<BoxAxis> axes(box.begin(), box.end());
  std::erase_if(axes, [](const BoxAxis& axis) { return axis.size == 1; });
  while (axes.size() < 2) axes.insert(axes.begin(), {1, 0, 0});
  // The last two axes are copied together, so the one that is contiguous in storage belongs among them.
  const auto last = axes.end() - 1;
  const auto dense = std::find_if(axes.begin(), last, [](const BoxAxis& axis) { return axis.stored_stride == 1; });
  if (dense != last) std::rotate(dense, dense + 1, last);
  switch (element_bytes) {
    case 1:
      return Scatter<1>(axes, from, to);
    case 2:
      return Scatter<2>(axes, from, to);
    case 4:
      return Scatter<4>(axes, from, to);
    case 8:
      return Scatter<8>(axes, from, to);
    default:
      return Scatter<16>(axes, from, to);
  }
}

}  // namespace opdiff
