#pragma once

#include <string>
#include <vector>

#include "models/om/model.h"
#include "models/om/staging.h"

namespace opdiff {

// What one inference left.
struct OmRun {
  std::vector<Path> leaves;   // The folders that hold its dumps.
  std::vector<Path> outputs;  // output_<i>.npy, by number. Empty for one that `gaps` tells of.
  std::vector<std::string> gaps;
};

// Runs a compiled model on an Ascend device through Huawei's ais_bench, with every operator dumped.
class AisBench {
 public:
  // The model must outlive it. Throws Error if --output-size does not suit the model.
  AisBench(const OmModel& model, const ModelOptions& options);

  // Throws Error unless the model was built for the sample's shapes.
  void Check(const Sample& sample) const;

  // `inputs` hold the sample. Leaves files only in `folder`. Throws Error with the remedy, or with the runner's last
  // words.
  OmRun Run(const Sample& sample, const std::vector<Path>& inputs, const Path& folder);

 private:
  std::vector<std::string> ShapeWords(const Sample& sample) const;

  const OmModel& model_;
  int device_;
  std::string output_sizes_;  // Empty for a static model.
  Staging model_staging_;
  Path given_model_;  // Empty before the first run.
};

// Writes input_<i>.bin for each feed.
std::vector<Path> WriteInputs(const Sample& sample, const Path& folder);

}  // namespace opdiff
