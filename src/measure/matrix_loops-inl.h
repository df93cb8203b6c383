// The loops behind MatrixLoops. Each keeps a tile of sums in registers, so that a loaded number serves several of them.
// Like kernel.cc, this is compiled once for each instruction set.
#if defined(OPDIFF_MATRIX_LOOPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPDIFF_MATRIX_LOOPS_INL_H
#undef OPDIFF_MATRIX_LOOPS_INL_H
#else
#define OPDIFF_MATRIX_LOOPS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "measure/lanes-inl.h"
#include "measure/matrix.h"

HWY_BEFORE_NAMESPACE();
namespace opdiff::HWY_NAMESPACE {

inline constexpr size_t kDoubleLanes = hn::MaxLanes(Tag<double>());
inline constexpr size_t kTileRows = 4;
// AVX-512 has 32 registers, and AVX2 has 16.
inline constexpr size_t kTileWidth = kDoubleLanes >= 8 ? 4 : 3;
// A single row needs a wider tile to keep as many sums in flight.
inline constexpr size_t kLoneTileWidth = 8;

// Takes whole tiles from `at` on, and leaves the rest to ever narrower ones.
template <size_t kRows, size_t kVectors, size_t kLanes>
void AddProductTiles(StridedRows<const double> factors, const Lines& lines, size_t at, StridedRows<double> sums) {
  const hn::CappedTag<double, kLanes> tag;
  for (; at + kVectors * kLanes <= lines.length; at += kVectors * kLanes) {
    const auto sum_of = [&](size_t i) { return sums[i / kVectors] + at + i % kVectors * kLanes; };
    hn::Vec<decltype(tag)> tile[kRows * kVectors];
#pragma GCC unroll 16
    for (size_t i = 0; i < kRows * kVectors; ++i) tile[i] = hn::LoadU(tag, sum_of(i));
    for (const Line& line : lines.each) {
      const double* numbers = lines.numbers + line.start + at;
#pragma GCC unroll 16
      for (size_t i = 0; i < kRows * kVectors; ++i) {
        tile[i] = hn::MulAdd(hn::Set(tag, factors[i / kVectors][line.column]),
                             hn::LoadU(tag, numbers + i % kVectors * kLanes), tile[i]);
      }
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kRows * kVectors; ++i) hn::StoreU(tile[i], tag, sum_of(i));
  }
  if constexpr (kVectors * kLanes > 1)
    AddProductTiles<kRows, 1, kVectors == 1 ? kLanes / 2 : kLanes>(factors, lines, at, sums);
}

// Takes the lines from `at` on, kLines at a time, and then the rest one by one.
template <size_t kRows, size_t kLines>
void AddDotTiles(StridedRows<const double> factors, const Lines& lines, size_t at, StridedRows<double> sums) {
  const Tag<double> tag;
  const size_t in_vectors = lines.length / kDoubleLanes * kDoubleLanes;
  for (; at + kLines <= lines.each.size(); at += kLines) {
    const auto line_of = [&](size_t i) { return lines.numbers + lines.each[at + i % kLines].start; };
    Doubles tile[kRows * kLines];
#pragma GCC unroll 16
    for (Doubles& lanes : tile) lanes = hn::Zero(tag);
    for (size_t place = 0; place < in_vectors; place += kDoubleLanes) {
#pragma GCC unroll 16
      for (size_t i = 0; i < kRows * kLines; ++i)
        tile[i] = hn::MulAdd(hn::LoadU(tag, factors[i / kLines] + place), hn::LoadU(tag, line_of(i) + place), tile[i]);
    }
    double dots[kRows * kLines];
#pragma GCC unroll 16
    for (size_t i = 0; i < kRows * kLines; ++i) dots[i] = SumOf(tile[i]);
    for (size_t i = 0; i < kRows * kLines; ++i) {
      for (size_t place = in_vectors; place < lines.length; ++place)
        dots[i] += factors[i / kLines][place] * line_of(i)[place];
      sums[i / kLines][lines.each[at + i % kLines].column] += dots[i];
    }
  }
  if constexpr (kLines > 1) AddDotTiles<kRows, 1>(factors, lines, at, sums);
}

template <bool kDots>
void AddMatrixProduct(size_t rows, StridedRows<const double> factors, const Lines& lines, StridedRows<double> sums) {
  // A block of the lines stays in the cache while all rows pass.
  constexpr size_t kBlockLines = 64;
  constexpr size_t kBlockLength = 768;
  constexpr auto kTall =
      kDots ? AddDotTiles<kTileRows, kTileWidth> : AddProductTiles<kTileRows, kTileWidth, kDoubleLanes>;
  constexpr auto kLone = kDots ? AddDotTiles<1, kLoneTileWidth> : AddProductTiles<1, kLoneTileWidth, kDoubleLanes>;
  for (size_t place = 0; place < lines.length; place += kBlockLength) {
    for (size_t line = 0; line < lines.each.size(); line += kBlockLines) {
      const Lines block = {lines.numbers + place,
                           lines.each.subspan(line, std::min(kBlockLines, lines.each.size() - line)),
                           std::min(kBlockLength, lines.length - place)};
      for (size_t row = 0; row < rows;) {
        const bool tall = row + kTileRows <= rows;
        (tall ? kTall : kLone)({factors[row] + (kDots ? place : 0), factors.stride}, block, 0,
                               {sums[row] + (kDots ? 0 : place), sums.stride});
        row += tall ? kTileRows : 1;
      }
    }
  }
}

}  // namespace opdiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
