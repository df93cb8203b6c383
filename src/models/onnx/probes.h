#pragma once

#include "models/onnx/differences.h"

// Where two regions are written so differently that there are no weights to set against each other, both run on random
// values that the samples may never give them. Each function returns a sentence if their results then part. `limit`
// is the most that rounding parts linear layers by.
namespace opdiff {

// For thresholds that are spelt with other nodes: a Relu for a Clip from 0 to 6, or nothing for an Abs.
std::optional<std::string> ProbeThresholds(const PairedGraphs& graphs, const OnnxRegion& target,
                                           const OnnxRegion& golden, const NodePairs& nodes, double limit,
                                           OnnxRuntime& runtime, WorkerPool& pool);

// For a table of so many rows that was scaled or shifted, of which the samples select only a few.
std::optional<std::string> ProbeTable(const PairedGraphs& graphs, const OnnxRegion& target, const OnnxRegion& golden,
                                      int64_t rows, double limit, OnnxRuntime& runtime, WorkerPool& pool);

// For linear layers whose weights were folded, scaled or transposed. The samples may leave a channel at zero, and so
// hide its weights.
std::optional<std::string> ProbeLinearLayers(const PairedGraphs& graphs, const OnnxRegion& target,
                                             const OnnxRegion& golden, double limit, OnnxRuntime& runtime,
                                             WorkerPool& pool);

}  // namespace opdiff
