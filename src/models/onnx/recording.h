#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "models/inputs.h"
#include "models/onnx/codes.h"
#include "models/onnx/runtime.h"
#include "run/run.h"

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

// Every tensor of one run of a graph. The model must outlive it.
class Recording {
 public:
  Recording(const OnnxModel& model, StoredValues values);

  const OnnxModel& model() const { return model_; }
  const OnnxGraph& graph() const { return model_.graph; }
  const StoredValues& values() const { return values_; }
  const StoredValue& Stored(const std::string& tensor) const { return values_.at(tensor); }

  // Null unless the tensor holds codes.
  const Grid* GridOfCodes(const std::string& tensor) const;
  // Also gives the grid of a tensor that was just decoded from codes.
  const Grid* GridOfNumbers(const std::string& tensor) const;

  // The numbers that `value`, in the place of that tensor, stands for.
  TensorPtr Numbers(const std::string& tensor, const StoredValue& value) const;
  TensorPtr Numbers(const std::string& tensor) const { return Numbers(tensor, Stored(tensor)); }
  // The other way round: as many numbers as the tensor has, in its type and shape.
  TensorPtr Encoded(const std::string& tensor, TensorPtr numbers) const;

  // An operator for each input and constant output, and for each node that depends on an input. Codes appear as the
  // numbers that they stand for, and weights not at all.
  Run ToRun() const;
  // The same, with each node's module and line, and an operator of the type "Output" for each of these outputs. They
  // are what the model gives while no node is watched.
  Run ToRunWith(const StoredValues& untouched) const;

 private:
  const OnnxModel& model_;
  StoredValues values_;
  std::map<std::string, Grid> grids_;
};

}  // namespace opdiff
