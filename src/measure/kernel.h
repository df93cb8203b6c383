#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "measure/matrix.h"
#include "measure/rows.h"
#include "measure/sums.h"
#include "tensor/dtype.h"

namespace opdiff {

// Kernels have no code for a tail: every count is a multiple of this, and callers pad both sides with zeros.
inline constexpr size_t kKernelStep = 16;

// The loops over float or double elements. Counts must be below 2^31.
template <typename Real>
struct KernelLoops {
  // The sums are non-finite if an element is, or if they overflow. The rest of the result is then meaningless.
  Sums<double> (*sum)(const Real* target, const Real* golden, size_t count);
  // It is the same, but takes every element's relative error for 0.
  Sums<double> (*sum_without_ratios)(const Real* target, const Real* golden, size_t count);
  // Copies both sides, with zeros at non-finite and masked places. It may work in place.
  Scrubbed (*scrub)(const Real* target, const Real* golden, size_t count, bool skip_masks, Real* target_out,
                    Real* golden_out);

  // For finite elements, and any count.
  RowExtremes (*extremes)(const Real* target, const Real* golden, size_t count);
  // NaN and infinity spread into the sums of these, and leave their extremes meaningless.
  ErrorSums<double> (*errors)(const Real* target, const Real* golden, size_t count);
  // Pad each side with its first element.
  std::array<OffsetSums<double>, 2> (*spreads)(const Real* target, const Real* golden, size_t count);
  // For finite elements. Pad each side with its least, which adds kLeastWeight to each weight and nothing to the logs.
  DivergenceSums<double> (*divergence)(const Real* target, const Real* golden, size_t count, UnitScale target_scale,
                                       UnitScale golden_scale);
};

// The vector loops, compiled for one instruction set.
struct Kernel {
  std::string_view name;
  KernelLoops<float> float32;
  KernelLoops<double> float64;
  MatrixLoops matrices;
  // An element is bad if its error is above noise * (|reference| + floor). This writes the size of each bad error to
  // `excess`, and 0 for the others. The sums are non-finite if an element is.
  NoiseSums (*sort_out_noise)(const double* actual, const double* reference, size_t count, double noise, double floor,
                              double* excess);
  void (*widen_float16)(const std::byte* stored, size_t count, float* out);
  void (*widen_bfloat16)(const std::byte* stored, size_t count, float* out);
  void (*widen_float32)(const float* values, size_t count, double* out);
  void (*widen_integers)(DType dtype, const std::byte* stored, size_t count, double* out);
};

// The kernels that this machine can run, the fastest first. Never empty.
std::span<const Kernel> SupportedKernels();

// The kernels that were compiled, but that this machine cannot run.
std::vector<std::string_view> UnsupportedKernelNames();

}  // namespace opdiff
