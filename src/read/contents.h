#pragma once

#include <functional>
#include <string>
#include <vector>

#include "formats/tensor_file.h"
#include "read/source.h"

namespace opdiff {

struct ListedTensor {
  std::string key;
  std::string dtype;
  Shape shape;
  std::array<std::optional<double>, kStatisticCount> statistics;  // As a dump recorded them.
  std::function<TensorPtr()> open;                                // Empty if the elements were not kept. Throws Error.
};

// The tensors of one file, folder of files, or rank of a dump.
struct Contents {
  RunPlace place;
  std::vector<ListedTensor> tensors;
  std::vector<SkippedItem> skipped;
  std::vector<std::string> warnings;
  std::vector<std::string> failures;
};

// Shows `visit` each run of the source in turn. What it receives is valid only during the call. Throws Error if the
// source has one run and that cannot be read.
void VisitContents(const Source& source, WorkerPool& pool, const std::function<void(const Contents&)>& visit);

}  // namespace opdiff
