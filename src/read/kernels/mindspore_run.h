// Makes a run of a static graph's tensors: each launch of a kernel is an operator, and so is each parameter.

#pragma once

#include "read/kernels/listing.h"

namespace opdiff::kernels {

// The tensors of one launch of a kernel.
using Execution = std::vector<const KernelTensor*>;

// They point into the listing, and are in the order of time.
std::vector<Execution> FindExecutions(const KernelListing& listing);

Run MakeKernelRun(const KernelListing& listing, const std::vector<Execution>& executions);

}  // namespace opdiff::kernels
