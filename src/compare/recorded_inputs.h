// What a recorded run was given, in the form in which another implementation can be run on it.

#pragma once

#include <vector>

#include "compare/compare.h"
#include "models/inputs.h"
#include "port/grounds.h"

namespace opdiff {

// The steps of one process. Throws Error if the path holds several ranks, or no tensors.
std::vector<Run> ReadSteps(const Path& path, const RunFilter& filter, WorkerPool& pool, Progress* progress);

// A generation or a packed batch becomes one call for each whole text, which is named "input_ids". Without ids, each
// pass gives its first tensor. The tensors are of the runs. Throws Error.
std::vector<Sample> PlainCalls(std::span<const Run> steps);

struct GoldenCalls {
  std::vector<Run> steps;  // They hold the tensors.
  std::vector<Sample> samples;
};

// What a golden model with these modules must be recorded on, if it cannot follow the target in lockstep: as where the
// target is of other code, or is an ONNX model. Throws Error.
std::optional<GoldenCalls> FindGoldenCalls(const CompareOptions& options, std::span<const port::ModuleOutline> golden,
                                           WorkerPool& pool);

}  // namespace opdiff
