#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/inputs.h"
#include "models/onnx/runtime.h"

namespace opdiff {

// What the model is to be fed. Throws Error for an input that is not a tensor of numbers.
ModelInputs InputsOf(const OnnxModel& model);

StoredValues StoreSample(const Sample& sample, OnnxRuntime& runtime);

// The graph that the runtime makes of the model, saved in its scratch folder. Nothing if it cannot be saved, as where a
// provider compiles nodes.
std::optional<OnnxModel> Optimized(const OnnxModel& model, Optimization level, OnnxRuntime& runtime);

// Runs the graph as it stands, a batch of nodes at a time so that memory stays bounded. Returns its inputs, its
// outputs, and every tensor that depends on an input.
StoredValues RecordTensors(const OnnxModel& model, const StoredValues& inputs, OnnxRuntime& runtime);

// One output of one node.
struct NodeOutput {
  std::string node;
  uint32_t index = 0;
  std::string tensor;
  Path file;  // Empty if it is not a tensor of numbers.
};

// Writes the outputs of every node that depends on an input as <number>.npy in `folder`, in the order of the nodes.
// Above Optimization::kNone, the values are those of the optimized graph, and so only the tensors that it keeps under
// their names and in their layout are written. Nodes are always named as `model` names them.
std::vector<NodeOutput> RecordNodeOutputs(const OnnxModel& model, const Sample& sample, Optimization level,
                                          OnnxRuntime& runtime, const Path& folder);

}  // namespace opdiff
