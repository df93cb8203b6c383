// Lists a static graph's tensors, from the names of their files or the rows of statistic.csv. mindspore.h has the
// layout.

#pragma once

#include "read/kernels/listing.h"

namespace opdiff::kernels {

bool IsKernelTable(const Path& file);
bool HoldsKernels(const Path& folder);
// A run has a folder for each of its graphs.
std::span<const Path> FoldersOf(const RunPlace& place);

// Lists the tensors of one run, by time. Reads the headers on all cores. Damage becomes a gap, or a tensor's
// problem. Throws Error if no tensor is left.
KernelListing ListKernelDump(const RunPlace& place, WorkerPool& pool);

}  // namespace opdiff::kernels
