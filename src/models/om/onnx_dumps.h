#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "formats/ascend/graph.h"
#include "models/onnx/recording.h"

namespace opdiff {

// Dump files spell `a.b` and `a/b` alike. Of such twins, all but the first get a mark before their name, in the graph
// and in the names of their files, so that each pairs with its own dump.
class TwinNames {
 public:
  TwinNames() = default;
  explicit TwinNames(std::vector<std::string> names);

  bool empty() const { return marked_.empty(); }

  const std::string& Marked(const std::string& name) const;
  ascend::CompiledModel Marked(ascend::CompiledModel model) const;
  // Renames the dumps in a folder whose headers say that they are a twin's.
  void MarkDumps(const Path& folder) const;

  // Of a name, as a view into it, and of a text that may hold several.
  static std::string_view Unmarked(std::string_view name);
  static std::string UnmarkedText(std::string text);

 private:
  void Mark(ascend::Attributes& attributes) const;

  std::map<std::string, std::string> marked_;
};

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
