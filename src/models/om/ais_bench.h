#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/temporaries.h"
#include "models/om/model.h"

namespace opdiff {

// Gives paths that ais_bench accepts. It refuses a link, a file that belongs to another user or that others may write,
// a folder that others may enter, and any path with a character beyond ASCII letters, digits and "_-/.". What does not
// suit it gets a stand-in in a scratch folder, which lasts as long as this object.
class Staging {
 public:
  // The file's real path, or that of a private copy. The file is left as it is.
  Path Readable(const Path& file, std::string_view suffix);
  // The same for a compiled model. A copy still finds the weights that atc put beside the model.
  Path Model(const Path& model);

  // Creates a folder of ours. Returns its real path, or an empty folder whose content Collect then moves there.
  Path Writable(const Path& folder);
  static void Collect(const Path& written, const Path& folder);

 private:
  Path NewFolder();

  std::optional<ScratchFolder> scratch_;
  int folders_ = 0;
};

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
