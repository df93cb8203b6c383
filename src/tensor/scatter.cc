#include "tensor/scatter.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

namespace opdiff {
namespace {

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
