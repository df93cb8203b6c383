#pragma once

#include <string_view>

#include "base/progress.h"
#include "base/worker_pool.h"
#include "measure/metrics.h"
#include "tensor/tensor.h"

namespace opdiff {

struct Kernel;

struct MeasureOptions {
  // Attention masks hold each dtype's lowest value, which would swamp the norms and differs between dtypes. With
  // this set, a place is masked if one side is at most -1.5e38 (or -inf) and the other at most -3e4 (or -inf).
  bool skip_masks = false;
  // Asks for the errors of rows, of real tensors. The golden's shape says what a row is.
  bool rows = false;
  // The relative errors of single elements take a third of the time. Without this, they mean nothing unless just one
  // side holds integers.
  bool ratios = true;
  // These ask for parts of Metrics::extra. The divergence reads a tensor of over 2^20 elements twice.
  bool error_sums = false;
  bool moments = false;
  bool divergence = false;
  // Only so many of the first elements are measured.
  uint64_t max_elements = UINT64_MAX;
  // For tests and benchmarks: one of SupportedKernels(). By default, the fastest.
  const Kernel* kernel = nullptr;
};

// This asks for all that the judge reads.
inline constexpr MeasureOptions kForJudge{.skip_masks = true, .rows = true, .ratios = false};

// One pass over both tensors, which must have equal element counts; shapes and dtypes may differ. Memory does not
// grow with the tensors, a large pair is shared among the pool's idle workers, and the result does not depend on
// their number. Adds the bytes read to progress->bytes_done. Throws Error if a tensor cannot be read.
Metrics Measure(const Tensor& target, const Tensor& golden, const MeasureOptions& options, WorkerPool& pool,
                Progress* progress = nullptr);

// The instruction set that Measure uses on this machine, such as "AVX2".
std::string_view KernelName();

}  // namespace opdiff
