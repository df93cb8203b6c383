#pragma once

#include "models/onnx/trial.h"

namespace opdiff {

struct Replayed {
  RegionRun trial;
  Replay replay;
  bool bad_grid = false;  // Its scale is far from what the golden's values need.
};

// By the target's tensor.
using Replays = std::map<std::string, Replayed>;

// Runs each region of the target that differs on the golden's inputs. Pairs that turn out to hold the same thing in
// other forms are given up, and the regions around them run as one.
Replays ReplayRegions(PairedGraphs& graphs, const Settings& settings, OnnxRuntime& runtime, WorkerPool& pool);

}  // namespace opdiff
