#pragma once

#include <functional>
#include <map>
#include <string>
#include "base/progress.h"
#include "diagnose/diagnosis.h"
#include "models/inputs.h"
#include "models/quality.h"

namespace opdiff {

// Two models that give a pair of runs for each sample. They judge nothing.
class ModelPair {
 public:
  // It returns the findings, if it has judged the runs. The inspector may be null.
  using Visitor = std::function<std::optional<std::vector<Finding>>(const MeasuredRuns&, const Inspector*)>;

  explicit ModelPair(Path golden) : golden_path_(std::move(golden)) {}
  ModelPair(const ModelPair&) = delete;
  ModelPair& operator=(const ModelPair&) = delete;
  virtual ~ModelPair() = default;

  virtual const Samples& samples() const = 0;
  // Throws Rejected if a model cannot run on this sample, and Error for anything worse.
  virtual void Run(const Sample& sample, const Visitor& visit) = 0;

  // These three cover the runs so far.
  const ModelQuality& quality() const { return quality_; }
  virtual std::vector<std::string> gaps() const { return WithBlankOutputs(gaps_, /*if_all=*/true); }
  std::vector<std::string> warnings() const { return WithBlankOutputs(warnings_, /*if_all=*/false); }

 protected:
  void NoteGoldenOutput(const std::string& name, const Tensor& output);

  ModelQuality quality_;
  std::vector<std::string> gaps_;
  std::vector<std::string> warnings_;

 private:
  // Any target would match an output that is empty, or holds no finite number on any sample. If only some are so, that
  // may be by design, as for an unused cache.
  std::vector<std::string> WithBlankOutputs(std::vector<std::string> messages, bool if_all) const;

  Path golden_path_;
  std::map<std::string, bool> filled_;
};

// Calls `run` with each sample. A model may take some and not others, so if it throws Rejected, `passed_over` is told
// why, and the next one runs. Throws the first reason if all are rejected. `progress` may be null.
void ForEachSample(const Samples& samples, Progress* progress, const std::function<void(const Sample&)>& run,
                   const std::function<void(const std::string&)>& passed_over);

}  // namespace opdiff
