#include "measure/accumulator.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>
#include <type_traits>

#include "measure/careful.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

static_assert(kBatchElements % kKernelStep == 0);

// Above this, what a float64 sum of squares lost to underflow is far below its rounding.
constexpr double kLeastSafeSquares = 1e-280;

bool IsNarrowFloat(DType dtype) { return IsFloat(dtype) && SizeOf(dtype) <= sizeof(float); }

size_t Padded(size_t count) { return (count + kKernelStep - 1) / kKernelStep * kKernelStep; }

using Float8Table = std::array<float, 256>;

const Float8Table& Float8Values(DType dtype) {
  static const auto kTables = [] {
    std::array<uint8_t, 256> codes{};
    std::iota(codes.begin(), codes.end(), 0);
    std::array<Float8Table, kDTypeCount> tables{};
    for (size_t i = 0; i < kDTypeCount; ++i) {
      const auto each = static_cast<DType>(i);
      if (IsFloat(each) && SizeOf(each) == 1) {
        Decode(each, std::as_bytes(std::span(codes)).data(), codes.size(), tables[i].data());
      }
    }
    return tables;
  }();
  return kTables[static_cast<size_t>(dtype)];
}

// These return the values, which are in `scratch` unless they are stored in the type that is asked for.
float* Widen(const Kernel& kernel, DType dtype, std::byte* stored, size_t count, float* scratch) {
  if (dtype == DType::kFloat32) return reinterpret_cast<float*>(stored);
  if (dtype == DType::kFloat16) {
    kernel.widen_float16(stored, count, scratch);
  } else if (dtype == DType::kBFloat16) {
    kernel.widen_bfloat16(stored, count, scratch);
  } else {
    const Float8Table& values = Float8Values(dtype);
#pragma GCC unroll 8
    for (size_t i = 0; i < count; ++i) scratch[i] = values[std::to_integer<size_t>(stored[i])];
  }
  return scratch;
}

double* Widen(const Kernel& kernel, DType dtype, std::byte* stored, size_t count, double* scratch) {
  if (dtype == DType::kFloat64) return reinterpret_cast<double*>(stored);
  if (IsNarrowFloat(dtype)) {
    alignas(64) std::array<float, kBatchElements> narrow;
    kernel.widen_float32(Widen(kernel, dtype, stored, count, narrow.data()), count, scratch);
  } else {
    kernel.widen_integers(dtype, stored, count, scratch);
  }
  return scratch;
}

// One side of a batch as a kernel takes it.
template <typename Real>
struct Side {
  Side(const Kernel& kernel, DType dtype, std::byte* stored, size_t count) {
    values = Widen(kernel, dtype, stored, Padded(count), scratch.data());
    std::fill(values + count, values + Padded(count), Real{0});
  }

  alignas(64) std::array<Real, kBatchElements> scratch;
  Real* values;
};

bool IsFinite(const Sums<double>& sums) {
  return std::isfinite(sums.target_squares + sums.golden_squares + sums.difference_squares + sums.dot);
}

// Whether float64 held one side's values and their squares.
bool HeldInFloat64(DType dtype, std::span<const double> values, double squares) {
  if (dtype == DType::kInt64 || dtype == DType::kUInt64) return squares < 0x1p53 * 0x1p53;
  if (dtype != DType::kFloat64 || squares >= kLeastSafeSquares) return true;
  return std::all_of(values.begin(), values.end(), [](double value) { return value == 0; });
}

}  // namespace

void Accumulator::Add(std::byte* target, std::byte* golden, size_t count) {
  const bool narrow = IsNarrowFloat(target_dtype_) && IsNarrowFloat(golden_dtype_);
  const bool real = !IsComplex(target_dtype_) && !IsComplex(golden_dtype_);
  for (size_t first = 0; first < count; first += kBatchElements) {
    const size_t size = std::min(kBatchElements, count - first);
    std::byte* const t = target + first * SizeOf(target_dtype_);
    std::byte* const g = golden + first * SizeOf(golden_dtype_);
    const bool added = narrow ? TryKernel(kernel_.float32, t, g, size) : real && TryKernel(kernel_.float64, t, g, size);
    if (!added) totals_.Add(MeasureCarefully(target_dtype_, t, golden_dtype_, g, size, skip_masks_));
  }
}

// Vector maxima do not carry NaN reliably, but the sums do. One mask value is enough to make them huge.
bool Accumulator::MayNeedScrub(const Sums<double>& sums) const {
  return !IsFinite(sums) || (skip_masks_ && sums.target_squares + sums.golden_squares >= kSurelyMask * kSurelyMask);
}

template <typename Real>
bool Accumulator::TryKernel(const KernelLoops<Real>& loops, std::byte* target, std::byte* golden, size_t count) {
  Side<Real> t(kernel_, target_dtype_, target, count);
  Side<Real> g(kernel_, golden_dtype_, golden, count);
  const size_t padded = Padded(count);
  Sums<double> sums;
  Scrubbed scrubbed;
  if (!scrub_first_) sums = loops.sum(t.values, g.values, padded);
  if (scrub_first_ || MayNeedScrub(sums)) {
    // The stored elements stay as they are, for the careful path.
    scrubbed = loops.scrub(t.values, g.values, padded, skip_masks_, t.scratch.data(), g.scratch.data());
    t.values = t.scratch.data();
    g.values = g.scratch.data();
    const bool nothing_left = std::max(scrubbed.target_nonfinite, scrubbed.golden_nonfinite) + scrubbed.masked == count;
    sums = nothing_left ? Sums<double>() : loops.sum(t.values, g.values, padded);
    scrub_first_ = scrubbed.Any();
  }
  if constexpr (std::is_same_v<Real, double>) {
    const bool held = IsFinite(sums) && (sums.differing == 0 || sums.difference_squares >= kLeastSafeSquares) &&
                      HeldInFloat64(target_dtype_, {t.values, count}, sums.target_squares) &&
                      HeldInFloat64(golden_dtype_, {g.values, count}, sums.golden_squares);
    if (!held) return false;
  }
  totals_.sums.Add(sums);
  totals_.scrubbed.Add(scrubbed);
  return true;
}

}  // namespace opdiff
