#pragma once

#include <map>
#include <string>

#include "diagnose/evidence.h"
#include "formats/byte_range.h"
#include "models/onnx/paired.h"

namespace opdiff {

// Evenly spread over [-1, 1), and the same for the same arguments.
double Noise(uint64_t seed, uint64_t place);

// What running one region on the golden's inputs showed of one of its outputs. Errors are relative to the golden's
// norm, and those of one element to its largest magnitude.
struct RegionRun {
  std::string kind;       // The family of its main node. Regions of one kind and precision are siblings.
  std::string precision;  // "float16", "int8"; empty if it computes in float32 or wider.
  bool quantized = false;
  bool discrete = false;  // Then an error is the share of the elements that differ.
  uint64_t elements = 0;
  double error = 0;
  double worst = 0;
  double floor = 0;  // What its float types alone explain.
  // How far the result moves if inputs and quantized weights are disturbed by as much as rounding disturbs them.
  double noise = 0;
  double worst_noise = 0;

  // These are about the grid that the result is rounded to, if there is one.
  double grid_noise = 0;
  double grid_worst = 0;
  double coarseness = 0;  // Its step, over that which the golden's range needs. 0 if it was not chosen for this tensor.
  double clipped = 0;     // What lies beyond its ends.
  double clipped_before = 0;  // The inputs were clipped so much, which is not this region's doing.
  bool of_model_input = false;
};

// The keys are the target's tensors.
using RegionRuns = std::map<std::string, RegionRun>;

// Runs each region on the golden's inputs, and returns its outputs by name. A region has none if the runtime will not
// run it, or if those inputs do not fit its own. It is then judged by the error that has built up.
std::vector<RegionRuns> TryRegions(const PairedGraphs& graphs, std::span<const OnnxRegion* const> regions,
                                   const Settings& settings, OnnxRuntime& runtime, WorkerPool& pool);

}  // namespace opdiff
