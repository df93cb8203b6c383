#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/om/ais_bench.h"
#include "models/om/onnx_dumps.h"
#include "read/source.h"

namespace opdiff {

// Where one sample's files go.
struct PairFolders {
  Path inputs;
  Path golden_inputs;  // Used only if a golden .om takes other bytes than the target.
  Path target;
  Path golden;
  Path graphs;
};

// One of the model's outputs, as two .npy files.
struct OutputFiles {
  std::string name;
  Path target;
  Path golden;

  TensorPtr OpenTarget() const;
  TensorPtr OpenGolden() const;
};

// What the Ascend reader needs, beside the folders.
struct PairDumps {
  GraphPaths graphs;
  std::vector<OutputFiles> outputs;
  std::vector<std::string> gaps;  // Outputs that only one of the models has, or that were not saved.
};

struct PairStyle {
  FreeAxes free_axes = FreeAxes::kChoose;
  Optimization golden_optimization = Optimization::kNone;
  bool complete = false;  // Also write what no comparison reads: graphs as JSON, and the inputs of ONNX nodes.
};

// An .om target with its golden, an .om or an ONNX model.
class OmPair {
 public:
  // Reads both and makes the samples. Throws Error for all that can be known to fail before anything runs.
  OmPair(const Path& target, const Path& golden, const ModelOptions& options, PairStyle style);
  OmPair(const OmPair&) = delete;
  OmPair& operator=(const OmPair&) = delete;

  const Samples& samples() const { return samples_; }
  // What no sample can check.
  const std::vector<std::string>& gaps() const { return gaps_; }
  const std::optional<OnnxModel>& golden_onnx() const { return golden_onnx_; }

  // False if the golden is an ONNX model that the runtime refuses to run on it.
  bool GoldenTakes(const Sample& sample);
  // Runs the target, then the golden. Throws Error.
  PairDumps Run(const Sample& sample, const PairFolders& folders);

 private:
  const ModelInputs& GoldenInputs() const { return golden_om_ ? golden_om_->inputs : onnx_inputs_; }
  Sample ForGolden(const Sample& sample, const OmRun& run) const;
  TwinNames FindTwins() const;
  Path GraphOf(const OmModel& model, const Path& file) const;
  OmRun RunOm(AisBench& runner, const Sample& sample, const std::vector<Path>& inputs, const Path& folder) const;
  void RunOnnx(const Sample& sample, const OmRun& run, const Path& folder, PairDumps& result);

  PairStyle style_;
  OmModel target_;
  AisBench target_runner_;
  std::optional<OmModel> golden_om_;
  std::optional<AisBench> golden_runner_;
  std::optional<OnnxModel> golden_onnx_;
  std::optional<OnnxRuntime> runtime_;
  ModelInputs onnx_inputs_;
  TwinNames twins_;
  Samples samples_;
  std::vector<std::string> gaps_;
};

// Throws Error if --output-size is given though none of the models could use it.
void RefuseIdleOutputSize(const ModelOptions& options, const OmModel& model, const OmModel* other = nullptr);

void WriteGraphJson(const ascend::CompiledModel& model, const Path& path);

}  // namespace opdiff
