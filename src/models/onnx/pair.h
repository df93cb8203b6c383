#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "models/inputs.h"
#include "models/model_pair.h"
#include "models/onnx/inspection.h"
#include "models/onnx/unreached.h"

namespace opdiff {

// An ONNX target with its ONNX golden, each in a runtime of its own.
class OnnxPair final : public ModelPair {
 public:
  // Reads both and makes the samples. Throws Error for all that can be known to fail before anything runs.
  OnnxPair(const Path& target, const Path& golden, const ModelOptions& options, const Settings& settings,
           WorkerPool& pool);

  const Samples& samples() const override { return samples_; }
  void Run(const Sample& sample, const Visitor& visit) override;
  std::vector<std::string> gaps() const override;

 private:
  void PairPorts();
  void Optimize();
  Recording RecordOptimized(const StoredValues& inputs);
  std::unique_ptr<Inspection> Inspect(Recording target, const Recording& golden);
  std::unique_ptr<Inspection> Refine(std::unique_ptr<Inspection> optimized, const StoredValues& inputs,
                                     const StoredValues& untouched);
  void NoteUnpairedOutputs(const PairedGraphs& graphs);
  void NoteSwappedOutputs(const PairedGraphs& graphs);
  void FollowUp(const Inspection& inspection, const std::vector<Finding>& findings);
  Recording RecordGolden(const OnnxModel& model, const Sample& sample);
  std::vector<Unreached> SeekUnreached(const Inspection& inspection, const Sample& sample, const StoredValues& inputs);
  void NoteUnreached(const Inspection& inspection, const Sample& sample, const StoredValues& inputs);

  const ModelOptions& options_;
  const Settings& settings_;
  WorkerPool& pool_;
  Optimization level_;  // Of the untouched run.
  OnnxModel target_;
  OnnxModel golden_;
  ModelInputs golden_inputs_;
  Samples samples_;
  OnnxRuntime target_runtime_;
  OnnxRuntime golden_runtime_;
  std::optional<OnnxModel> inlined_target_;  // These two only for a model with functions.
  std::optional<OnnxModel> inlined_golden_;
  std::optional<OnnxModel> optimized_;
  std::optional<std::vector<Unreached>> unreached_;  // By every sample so far. Nothing before the first.
  bool tried_optimizing_ = false;
  bool has_run_ = false;
  bool extracted_ = false;
  bool noted_watching_ = false;
  NamePairs certain_;
};

}  // namespace opdiff
