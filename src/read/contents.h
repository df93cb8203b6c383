#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "formats/ascend/graph.h"
#include "formats/tensors/tensor_file.h"
#include "read/source.h"

namespace opdiff {

struct ListedTensor {
  std::string key;
  std::string dtype;
  Shape shape;
  std::array<std::optional<double>, kStatisticCount> statistics;  // As a dump recorded them.
  std::function<TensorPtr()> open;                                // Empty if the elements were not kept. Throws Error.
  std::string layout;  // How a device stored it, such as "NC1HWC0"; empty for any other tensor.
  Shape stored_shape;
};

// The tensors of one file, folder of files, or rank of a dump.
struct Contents {
  RunPlace place;
  std::vector<ListedTensor> tensors;
  std::vector<SkippedItem> skipped;
  std::vector<std::string> warnings;
  std::vector<std::string> failures;
  std::shared_ptr<const void> owner;  // Of what the tensors are opened from.
};

// Throws Error if the run cannot be read.
Contents ReadContents(const Source& source, const RunPlace& place, WorkerPool& pool, Progress* progress = nullptr);

// Shows `visit` each run of the source in turn. Throws Error if the source has one run and that cannot be read.
void VisitContents(const Source& source, WorkerPool& pool, const std::function<void(const Contents&)>& visit);

// The graphs of an .om file, or of atc's JSON. Nothing if the path is anything else. Throws Error.
std::optional<ascend::CompiledModel> ReadIfCompiledModel(const Path& path);

}  // namespace opdiff
