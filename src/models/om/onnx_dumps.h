#pragma once

#include <map>
#include <string>

#include "models/om/twin_names.h"
#include "models/onnx/recording.h"

namespace opdiff {

// Writes what an ONNX model computes as the golden of operator dumps: <node>.<output>.<timestamp>.npy.
class OnnxDumps {
 public:
  // `twins` must outlive it.
  OnnxDumps(Path folder, const TwinNames& twins);

  // A tensor that no node makes, under the name of the operator that stands for it.
  void AddInput(const std::string& op, const Tensor& tensor);
  // Runs the model. What the runtime's optimizations leave out comes from a second run without them.
  void AddOutputs(const OnnxModel& model, const Sample& sample, Optimization level, OnnxRuntime& runtime);
  // After AddOutputs: input_<node>.<input>.<timestamp>.npy, weights too.
  void AddNodeInputs(const OnnxModel& model, const Sample& sample);
  // Lists the names that were too long for a file.
  void Commit();

  // Empty if AddOutputs wrote none for that tensor.
  Path FileOf(const std::string& tensor) const;

 private:
  Path NewFile(const std::string& op, size_t index);

  Path folder_;
  const TwinNames& twins_;
  uint64_t microseconds_;
  std::string long_names_;
  std::map<std::string, Path> files_;  // By tensor.
};

// A copy of the model in which every node's output is an output of the graph.
void WriteExposed(const OnnxModel& model, const Path& path);

}  // namespace opdiff
