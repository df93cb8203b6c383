#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "measure/kernel.h"
#include "measure/measure.h"
#include "measure/sums.h"
#include "tensor/dtype.h"

namespace opdiff {

// The elements that are summed in float64 before they join the totals, and redone if they need another path.
inline constexpr size_t kBatchElements = 4096;
static_assert(kBatchElements % kKernelStep == 0);

inline bool IsNarrowFloat(DType dtype) { return IsFloat(dtype) && SizeOf(dtype) <= sizeof(float); }

inline size_t Padded(size_t count) { return (count + kKernelStep - 1) / kKernelStep * kKernelStep; }

// These return the values, which are in `scratch` unless they are stored in the type that is asked for. The first
// takes only narrow floats; the second gives the real part of a complex number.
const float* Widen(const Kernel& kernel, DType dtype, const std::byte* stored, size_t count, float* scratch);
const double* Widen(const Kernel& kernel, DType dtype, const std::byte* stored, size_t count, double* scratch);

// One side of a batch as a kernel takes it, padded with zeros.
template <typename Real>
struct Side {
  Side(const Kernel& kernel, DType dtype, const std::byte* stored, size_t count) {
    values = Widen(kernel, dtype, stored, Padded(count), scratch.data());
    Pad(count, 0);
  }

  void Pad(size_t count, Real value) {
    if (count == Padded(count)) return;
    if (values != scratch.data()) std::copy_n(std::exchange(values, scratch.data()), count, scratch.data());
    std::fill(scratch.data() + count, scratch.data() + Padded(count), value);
  }

  alignas(64) std::array<Real, kBatchElements> scratch;
  const Real* values;
};

// Adds stored elements to totals, taking each batch along the fastest path that is right for its values.
class Accumulator {
 public:
  Accumulator(const Kernel& kernel, DType target_dtype, DType golden_dtype, bool skip_masks)
      : kernel_(kernel), target_dtype_(target_dtype), golden_dtype_(golden_dtype), skip_masks_(skip_masks) {}

  // Takes at most one batch. Each buffer must be aligned for its dtype and be readable up to Padded(count).
  void Add(const std::byte* target, const std::byte* golden, size_t count);

  // From here on, also adds each row to `rows`. The next element is the tensor's `first`.
  void AlsoByRow(uint64_t first, uint64_t row_elements, RowHistogram& rows);
  // Adds the row that the last batch ended in, as if it ended there.
  void EndRow();

  const Totals& totals() const { return totals_; }

 private:
  // Adds nothing and returns false if the batch needs the careful path.
  template <typename Real>
  bool TryKernel(const KernelLoops<Real>& loops, const std::byte* target, const std::byte* golden, size_t count);
  template <typename Extremes>
  void AddRows(size_t count, const Extremes& extremes);
  bool MayNeedScrub(const Sums<double>& sums) const;

  const Kernel& kernel_;
  DType target_dtype_;
  DType golden_dtype_;
  bool skip_masks_;
  // NaNs and masks come in long runs, so after a batch that had some we skip the first attempt. No result changes.
  bool scrub_first_ = false;
  Totals totals_;
  RowHistogram* rows_ = nullptr;
  RowExtremes row_;
  uint64_t row_elements_ = 0;
  uint64_t left_in_row_ = 0;
};

// Adds one batch at a time to the totals behind ExtraMetrics. The buffers are as Accumulator::Add takes them.
class ExtraAccumulator {
 public:
  ExtraAccumulator(const Kernel& kernel, DType target_dtype, DType golden_dtype)
      : kernel_(kernel), target_dtype_(target_dtype), golden_dtype_(golden_dtype) {}

  // The first pass. It may leave out what the options do not need.
  void Add(const std::byte* target, const std::byte* golden, size_t count, const MeasureOptions& options,
           ExtraTotals& totals) const;
  // The second pass, over finite elements. `whole` is of the whole tensors.
  void AddDivergence(const std::byte* target, const std::byte* golden, size_t count, const ExtraTotals& whole,
                     DivergenceSums<long double>& sums) const;

 private:
  bool IsNarrow() const { return IsNarrowFloat(target_dtype_) && IsNarrowFloat(golden_dtype_); }

  template <typename Real>
  ExtraTotals SumBatch(const KernelLoops<Real>& loops, const std::byte* target, const std::byte* golden, size_t count,
                       const MeasureOptions& options) const;

  template <typename Real>
  DivergenceSums<double> SumDivergence(const KernelLoops<Real>& loops, const std::byte* target, const std::byte* golden,
                                       size_t count, const ExtraTotals& whole) const;

  const Kernel& kernel_;
  DType target_dtype_;
  DType golden_dtype_;
};

}  // namespace opdiff
