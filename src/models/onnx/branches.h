#pragma once

#include "models/onnx/differences.h"

namespace opdiff {

// A sentence for each branch or body of two regions that is not known to have run, and that is not written alike in
// both. Casts between floats, and the rounding of weights, are no difference.
std::vector<std::string> UntakenDifferences(const PairedGraphs& graphs, const OnnxRegion& target,
                                            const OnnxRegion& golden, const NodePairs& nodes,
                                            const ConstantRules& rules, OnnxRuntime& runtime, WorkerPool& pool);

// Returns a sentence for each bound of a Slice that only one of two regions has, and that this sample is too small to
// reach. x[:8] is an example, on a batch of 2.
std::vector<std::string> SliceDifferences(const PairedGraphs& graphs, const OnnxRegion& target,
                                          const OnnxRegion& golden, OnnxRuntime& runtime);

}  // namespace opdiff
