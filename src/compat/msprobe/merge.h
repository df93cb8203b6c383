#pragma once

#include <string>
#include <vector>

#include "base/worker_pool.h"
#include "compat/msprobe/flags.h"

namespace opdiff::msprobe {

struct MergeOutcome {
  Path path;  // Empty if nothing was written.
  size_t ranks = 0;
  size_t rows = 0;
  size_t sheets = 0;
  std::vector<std::string> warnings;
  std::vector<std::string> failures;
};

// msprobe's `merge_result`: a sheet for each chosen column, with the ranks side by side. A rank whose table cannot be
// read is left out, and is a failure.
MergeOutcome MergeResults(const MergeFlags& flags, WorkerPool& pool);

}  // namespace opdiff::msprobe
