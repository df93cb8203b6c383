#pragma once

#include <cstddef>

#include "measure/batch.h"
#include "measure/extra_sums.h"
#include "measure/kernel.h"
#include "measure/measure.h"

namespace opdiff {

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
