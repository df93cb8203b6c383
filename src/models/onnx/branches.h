#pragma once

#include "models/onnx/differences.h"

namespace opdiff {

// A sentence for each branch or body of two regions that is not known to have run, and that is not written alike in
// both. Casts between floats, and the rounding of weights, are no difference.
std::vector<std::string> UntakenDifferences(const PairedGraphs& graphs, const OnnxRegion& target,
                                            const OnnxRegion& golden, const NodePairs& nodes,
                                            std::optional<DType> precision, OnnxRuntime& runtime, WorkerPool& pool);

}  // namespace opdiff
