#include "measure/accumulator.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <type_traits>

#include "measure/careful.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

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

// Above this, what a float64 sum of squares lost to underflow is far below its rounding.
constexpr double kLeastSafeSquares = 1e-280;

bool IsFinite(const Sums<double>& sums) {
  return std::isfinite(sums.target_squares + sums.golden_squares + sums.difference_squares + sums.dot);
}

// Whether float64 held one side's values and their squares.
bool HeldInFloat64(DType dtype, std::span<const double> values, double squares) {
  if (dtype == DType::kInt64 || dtype == DType::kUInt64) return squares < 0x1p53 * 0x1p53;
  if (dtype != DType::kFloat64 || squares >= kLeastSafeSquares) return true;
  return std::all_of(values.begin(), values.end(), [](double value) { return value == 0; });
}

// Whether float64 held one side's integers exactly, and its squares without overflow or underflow.
bool HeldInFloat64(DType dtype, const OffsetSums<double>& sums) {
  const double magnitude = std::max(-sums.least, sums.greatest);
  if (IsExact(dtype)) return magnitude < 0x1p53;
  return magnitude == 0 || (magnitude > 1e-100 && magnitude < 1e100);
}

}  // namespace

const float* Widen(const Kernel& kernel, DType dtype, const std::byte* stored, size_t count, float* scratch) {
  if (dtype == DType::kFloat32) return reinterpret_cast<const float*>(stored);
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

const double* Widen(const Kernel& kernel, DType dtype, const std::byte* stored, size_t count, double* scratch) {
  if (dtype == DType::kFloat64) return reinterpret_cast<const double*>(stored);
  if (IsNarrowFloat(dtype)) {
    alignas(64) std::array<float, kBatchElements> narrow;
    kernel.widen_float32(Widen(kernel, dtype, stored, count, narrow.data()), count, scratch);
  } else if (IsComplex(dtype)) {
    for (size_t i = 0; i < count; ++i) Decode(Info(dtype).part, stored + i * SizeOf(dtype), 1, scratch + i);
  } else {
    kernel.widen_integers(dtype, stored, count, scratch);
  }
  return scratch;
}

void Accumulator::Add(const std::byte* target, const std::byte* golden, size_t count) {
  const bool narrow = IsNarrowFloat(target_dtype_) && IsNarrowFloat(golden_dtype_);
  const bool real = !IsComplex(target_dtype_) && !IsComplex(golden_dtype_);
  const bool added = narrow ? TryKernel(kernel_.float32, target, golden, count)
                            : real && TryKernel(kernel_.float64, target, golden, count);
  if (added) return;
  totals_.Add(MeasureCarefully(target_dtype_, target, golden_dtype_, golden, count, skip_masks_));
  AddRows(count, [](size_t, size_t) { return RowExtremes{}; });
}

void Accumulator::AlsoByRow(uint64_t first, uint64_t row_elements, RowHistogram& rows) {
  rows_ = &rows;
  row_elements_ = row_elements;
  left_in_row_ = row_elements - first % row_elements;
}

void Accumulator::EndRow() {
  if (rows_ != nullptr) rows_->Add(std::exchange(row_, {}));
  left_in_row_ = row_elements_;
}

template <typename Extremes>
void Accumulator::AddRows(size_t count, const Extremes& extremes) {
  for (size_t done = 0; rows_ != nullptr && done < count;) {
    const size_t piece = std::min<uint64_t>(left_in_row_, count - done);
    const RowExtremes more = extremes(done, piece);
    row_ = {std::max(row_.error, more.error), std::max(row_.magnitude, more.magnitude)};
    done += piece;
    left_in_row_ -= piece;
    if (left_in_row_ == 0) EndRow();
  }
}

// Vector maxima do not carry NaN reliably, but the sums do. One mask value is enough to make them huge.
bool Accumulator::MayNeedScrub(const Sums<double>& sums) const {
  return !IsFinite(sums) || (skip_masks_ && sums.target_squares + sums.golden_squares >= kSurelyMask * kSurelyMask);
}

template <typename Real>
bool Accumulator::TryKernel(const KernelLoops<Real>& loops, const std::byte* target, const std::byte* golden,
                            size_t count) {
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
  AddRows(count, [&](size_t first, size_t piece) { return loops.extremes(t.values + first, g.values + first, piece); });
  totals_.sums.Add(sums);
  totals_.scrubbed.Add(scrubbed);
  return true;
}

template <typename Real>
ExtraTotals ExtraAccumulator::SumBatch(const KernelLoops<Real>& loops, const std::byte* target, const std::byte* golden,
                                       size_t count, const MeasureOptions& options) const {
  const auto carefully = [&] { return MeasureExtrasCarefully(target_dtype_, target, golden_dtype_, golden, count); };
  if (IsComplex(target_dtype_) || IsComplex(golden_dtype_)) return carefully();
  constexpr bool kWide = std::is_same_v<Real, double>;
  Side<Real> t(kernel_, target_dtype_, target, count);
  Side<Real> g(kernel_, golden_dtype_, golden, count);
  ExtraTotals totals;
  if (options.error_sums) totals.errors.Add(loops.errors(t.values, g.values, Padded(count)));
  if (!options.moments && !options.divergence && !kWide) return totals;
  t.Pad(count, t.values[0]);
  g.Pad(count, g.values[0]);
  const auto [target_sums, golden_sums] = loops.spreads(t.values, g.values, Padded(count));
  if (kWide && !(HeldInFloat64(target_dtype_, target_sums) && HeldInFloat64(golden_dtype_, golden_sums))) {
    return carefully();
  }
  totals.target = {target_sums, count};
  totals.golden = {golden_sums, count};
  return totals;
}

template <typename Real>
DivergenceSums<double> ExtraAccumulator::SumDivergence(const KernelLoops<Real>& loops, const std::byte* target,
                                                       const std::byte* golden, size_t count,
                                                       const ExtraTotals& whole) const {
  Side<Real> t(kernel_, target_dtype_, target, count);
  Side<Real> g(kernel_, golden_dtype_, golden, count);
  t.Pad(count, static_cast<Real>(whole.target.least()));
  g.Pad(count, static_cast<Real>(whole.golden.least()));
  auto sums = loops.divergence(t.values, g.values, Padded(count), whole.target.Scale(), whole.golden.Scale());
  const double padding = static_cast<double>(Padded(count) - count) * kLeastWeight;
  sums.target_weight -= padding;
  sums.golden_weight -= padding;
  return sums;
}

void ExtraAccumulator::Add(const std::byte* target, const std::byte* golden, size_t count,
                           const MeasureOptions& options, ExtraTotals& totals) const {
  totals.Add(IsNarrow() ? SumBatch(kernel_.float32, target, golden, count, options)
                        : SumBatch(kernel_.float64, target, golden, count, options));
}

void ExtraAccumulator::AddDivergence(const std::byte* target, const std::byte* golden, size_t count,
                                     const ExtraTotals& whole, DivergenceSums<long double>& sums) const {
  sums.Add(IsNarrow() ? SumDivergence(kernel_.float32, target, golden, count, whole)
                      : SumDivergence(kernel_.float64, target, golden, count, whole));
}

}  // namespace opdiff
