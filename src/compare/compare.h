#pragma once

#include <functional>

#include "compare/mapping_files.h"
#include "compare/measured_runs.h"
#include "compare/result.h"
#include "models/options.h"
#include "models/torch/lockstep.h"

namespace opdiff {

struct CompareOptions {
  Path target;
  Path golden;
  // A side that lies in memory. Its path then only names it in messages.
  std::optional<Source> target_in_memory;
  std::optional<Source> golden_in_memory;
  // If this is set, it is the golden, and `golden` only names it. Without either, the target is checked by itself.
  GoldenModel golden_model;
  std::vector<std::string> unrecorded_calls;  // See Course.
  Path healthy;                               // A run that is known to be sound. It is empty for none.
  std::optional<Source> healthy_in_memory;
  RunFilter runs;
  Settings settings;
  MappingPaths mappings;
  Path right_matmul;  // These two are empty for none.
  Path pairs;
  GraphPaths graphs;
  ModelOptions models;
};

// Sees each pair of runs before it is freed, to write what grows with the runs. It may see several at once, on any
// threads, unless `in_turn` says that all earlier ones are done and no other is in hand. What it returns is called
// later, in the order of the runs, and while it sees none.
using Handover = std::function<void()>;
using RunsObserver = std::function<Handover(const MeasuredRuns&, const Diagnosis&, bool in_turn)>;

// Whether the golden is a model's folder, as transformers saves it, and the target is a dump that it can follow.
bool NeedsTransformers(const Path& target, const Path& golden);

// Whether a side is a model that must be run.
bool HasModelSide(const CompareOptions& options);

// The whole pipeline, a few steps and ranks at a time. A run that cannot be read becomes a gap. Throws Error only if a
// path holds nothing to compare.
Result Compare(const CompareOptions& options, WorkerPool& pool, const RunsObserver& observer = {},
               Progress* progress = nullptr);

}  // namespace opdiff
