#include "measure/extra_accumulator.h"

#include <type_traits>

#include "measure/careful.h"

namespace opdiff {
namespace {

// Whether float64 held one side's integers exactly, and its squares without overflow or underflow.
bool HeldInFloat64(DType dtype, const OffsetSums<double>& sums) {
  const double magnitude = std::max(-sums.least, sums.greatest);
  if (IsExact(dtype)) return magnitude < 0x1p53;
  return magnitude == 0 || (magnitude > 1e-100 && magnitude < 1e100);
}

}  // namespace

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
