#pragma once

#include <unordered_map>

#include "base/worker_pool.h"
#include "run/run.h"

namespace opdiff {

// Whether it rounds a float tensor to a grid and leaves it a float, as in quantization-aware training.
bool IsFakeQuantizer(const Operator& op);
// The relative error that each such operator has made, by its index. One is left out if that is not the error of
// rounding to a grid, or if its grid is far coarser than those of its siblings.
std::unordered_map<uint32_t, double> FakeQuantizationNoises(const Run& run, WorkerPool& pool);

}  // namespace opdiff
