#pragma once

#include <optional>
#include <span>

#include "models/onnx/runtime.h"

namespace opdiff {

// A region with what it is to be fed.
struct RegionJob {
  const OnnxRegion* region;
  StoredValues stored;
  std::map<std::string, TensorPtr> computed;  // The inputs that lie in no file yet.
  std::map<std::string, ByteRange> replaced;  // Other bytes for some weights.
};

// Divides regions, in their order, into batches that are small enough to run as one model. `values` gives the sizes of
// their tensors.
std::vector<std::vector<const OnnxRegion*>> Batches(std::span<const OnnxRegion* const> regions,
                                                    const StoredValues& values);

// Runs regions side by side in one model, since loading a model takes far longer than a small region does. They share
// no tensor there, so each gives what it would give alone. Nothing else may use the runtime between its calls.
class BatchRunner {
 public:
  BatchRunner(const OnnxModel& model, OnnxRuntime& runtime) : model_(model), runtime_(runtime) {}

  // Returns the outputs of each job; nothing for one that the runtime rejects.
  std::vector<std::optional<StoredValues>> Run(std::vector<RegionJob> jobs);

 private:
  void RunTogether(std::span<const RegionJob> jobs, std::span<std::optional<StoredValues>> results);
  void RunOrDivide(std::span<const RegionJob> jobs, std::span<std::optional<StoredValues>> results);

  const OnnxModel& model_;
  OnnxRuntime& runtime_;
  std::vector<const OnnxRegion*> loaded_;  // Empty unless they were loaded with their own weights.
};

}  // namespace opdiff
