#pragma once

#include "base/worker_pool.h"
#include "compat/msaccucmp/outputs.h"
#include "compat/msprobe/flags.h"

// The modes of msprobe's `compare` for dumps of compiled models. Each writes a row for every tensor of either side,
// also where msprobe leaves it out. They throw Error if no table can be tried.
namespace opdiff::msprobe {

// Runs the one of these that the flags choose.
msaccucmp::Outcome CompareKernels(const KernelFlags& flags, WorkerPool& pool, Progress* progress);

msaccucmp::Outcome CompareTorchAir(const KernelFlags& flags, WorkerPool& pool, Progress* progress);
msaccucmp::Outcome CompareAtb(const KernelFlags& flags, WorkerPool& pool, Progress* progress);
msaccucmp::Outcome CompareStaticGraph(const KernelFlags& flags, WorkerPool& pool, Progress* progress);

}  // namespace opdiff::msprobe
