#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "formats/onnx/model.h"

namespace opdiff {

// A part of a graph that can run alone.
struct OnnxRegion {
  std::vector<const OnnxNode*> nodes;  // Producers come first.
  std::vector<const OnnxWeight*> weights;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

// All that the outputs need, back to the graph's inputs and to the other tensors that are `given`.
OnnxRegion CutRegion(const OnnxGraph& graph, std::vector<std::string> outputs,
                     const std::function<bool(const std::string&)>& given);

struct RegionLayout {
  std::map<std::string, OnnxPort> ports;                             // Every input needs one; an output may have one.
  std::map<std::string, ByteRange> replaced;                         // Other bytes for some weights.
  std::map<const OnnxNode*, std::vector<OnnxAttribute>> attributes;  // Other attributes for some nodes.
  bool self_contained = false;  // Otherwise large weights are referred to where they lie.
};

// Writes the region as a model with the opsets and functions of the whole. Returns the folder in which the runtime is
// to look for the weights that it refers to; empty if there are none.
Path WriteRegion(const OnnxModel& model, const OnnxRegion& region, const RegionLayout& layout, const Path& path);

// One of several regions in a model. Its layout goes by the names without the prefix.
struct PlacedRegion {
  const OnnxRegion* region;
  RegionLayout layout;
  std::string prefix;  // It goes before the name of each tensor and node.
};

// Whether the region may have a prefix. Branches, bodies and sparse weights keep their names.
bool TakesPrefix(const OnnxRegion& region);

// Like WriteRegion, with the regions side by side.
Path WriteRegions(const OnnxModel& model, std::span<const PlacedRegion> regions, const Path& path);

// Copies the model's file, and makes more tensors outputs of its graph. External data is not copied.
void WriteWithOutputs(const OnnxModel& model, const std::vector<std::string>& tensors, const Path& path);

}  // namespace opdiff
