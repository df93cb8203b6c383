#pragma once

#include <functional>

#include "compare/mapping_files.h"
#include "compare/measured_runs.h"
#include "compare/result.h"
#include "models/options.h"

namespace opdiff {

struct CompareOptions {
  Path target;
  Path golden;
  // A side that lies in memory. Its path then only names it in messages.
  std::optional<Source> target_in_memory;
  std::optional<Source> golden_in_memory;
  RunFilter runs;
  Settings settings;
  MappingPaths mappings;
  Path right_matmul;  // Empty for none.
  GraphPaths graphs;
  ModelOptions models;
};

// Sees each pair of runs before it is freed, to write what grows with the runs.
using RunsObserver = std::function<void(const MeasuredRuns&, const Diagnosis&)>;

// The whole pipeline, one step and rank at a time. A run that cannot be read becomes a gap. Throws Error only if a
// path holds nothing to compare.
Result Compare(const CompareOptions& options, WorkerPool& pool, const RunsObserver& observer = {},
               Progress* progress = nullptr);

}  // namespace opdiff
