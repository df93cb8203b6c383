#pragma once

#include <functional>
#include <string>

#include "base/progress.h"
#include "compat/msaccucmp/outcome.h"
#include "compat/timestamp.h"
#include "models/om/pair.h"

namespace opdiff::msprobe {

// The folder <output>/<time>/ of one command, which holds a folder for each shape of a sweep.
class OfflineTree {
 public:
  // Throws Error if `output` cannot be written.
  explicit OfflineTree(const Path& output);

  const Path& root() const { return root_; }
  const std::string& time() const { return time_.text(); }

  // Calls `run` with each sample and its folder. An Error becomes a failure, unless all samples have one.
  void ForEach(const Samples& samples, const std::function<void(const Sample&, const Path&)>& run,
               msaccucmp::Outcome& outcome, Progress* progress) const;

 private:
  ReservedTimestamp time_;
  Path root_;
};

// "x-2_3" for x:2,3. Where that has more than `max_bytes`, the names are left out.
std::string ShapeName(const Sample& sample, size_t max_bytes);

PairFolders FoldersIn(const Path& folder, bool golden_is_om);

// Writes model/new_<name>.onnx.
void WriteExposedIn(const Path& folder, const OnnxModel& model);

// Runs the model, and writes the outputs and inputs of its nodes to `dumps`.
void DumpOnnx(const OnnxModel& model, const Sample& sample, Optimization level, OnnxRuntime& runtime,
              const Path& dumps);

}  // namespace opdiff::msprobe
