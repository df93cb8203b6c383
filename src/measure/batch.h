#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "measure/kernel.h"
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

}  // namespace opdiff
