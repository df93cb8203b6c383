#pragma once

#include <optional>
#include <vector>

#include "diagnose/measurements.h"
#include "diagnose/settings.h"

namespace opdiff {

// An output set against float64 arithmetic on the target's own inputs.
struct Replay {
  double error = 0;  // Relative L2.
  double limit = 0;
  double worst = 0;  // Of one element.
  double worst_limit = 0;
  uint32_t variant = 0;
  bool verified = false;          // The same formula reproduces the golden.
  bool on_golden_inputs = false;  // Instead, the target's own code ran on the golden's inputs.

  bool Failed() const { return error > limit || worst > worst_limit; }
};

// The elements of a float16 output that are NaN, infinite, or at the largest value, where devices saturate.
struct Overflow {
  uint64_t elements = 0;
  double golden_magnitude = 0;  // The golden's largest at those places; 0 if it has no such tensor.
};

// What blame needs beyond the measurements. Plain data.
struct Evidence {
  // These two are by value pair, or empty.
  std::vector<std::optional<Replay>> replays;
  std::vector<uint64_t> outside_tolerance;  // Elements that miss the user's rtol and atol, or differ in a bit.

  std::optional<DType> precision;  // The narrowest float type in use, or the one that the user names.
  double stated_floor = 0;         // Of the one that the user names.

  Quantization quantization = Quantization::kNone;
  bool quantized_activations = false;
  double quantization_noise = 0;      // The typical relative error of a quantized weight or layer.
  std::vector<double> weight_limits;  // By value pair, where weights are quantized; 0 for other values.

  std::vector<Overflow> overflows;  // By value pair, or empty.

  const Replay* ReplayOf(size_t pair) const { return replays.empty() || !replays[pair] ? nullptr : &*replays[pair]; }
};

Evidence GatherEvidence(const MeasuredRuns& runs, const Settings& settings, const Selection& selection,
                        WorkerPool& pool);

}  // namespace opdiff
