#pragma once

#include <string>
#include <vector>

#include "models/onnx/paired.h"

namespace opdiff {

// What two regions that should do the same do not share, as sentences with both values.
struct RegionDifferences {
  std::vector<std::string> weights;    // And scales.
  std::vector<std::string> arguments;  // Attributes, and constants such as axes and shapes.
  std::vector<std::string> others;
  const OnnxNode* extra = nullptr;  // A node that only the target has, if that is the one difference.
};

RegionDifferences CompareRegions(const PairedGraphs& graphs, const OnnxRegion& region, WorkerPool& pool);

// The weights' part of that. Differences that rounding or quantization explains are left out.
void CompareWeights(const OnnxGraph& target_graph, const OnnxRegion& target, const OnnxGraph& golden_graph,
                    const OnnxRegion& golden, WorkerPool& pool, RegionDifferences& differences);

}  // namespace opdiff
