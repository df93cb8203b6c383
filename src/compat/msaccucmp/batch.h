#pragma once

#include <string>
#include <vector>

#include "base/file.h"

namespace opdiff::msaccucmp {

// One comparison of a batch.
struct BatchItem {
  Path dumps;
  Path graph;
  std::string prefix;  // Of its files' names: "<device>_<model>_<step>_".
};

// The last step of each model on each device, with the graph from `graphs` that serves it. A model without one is told
// of in `warnings`. Throws Error if there is nothing to compare.
std::vector<BatchItem> PlanBatch(const Path& dumps, const Path& graphs, std::vector<std::string>& warnings);

}  // namespace opdiff::msaccucmp
