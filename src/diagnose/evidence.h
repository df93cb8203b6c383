#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>
#include "diagnose/measurements.h"
#include "diagnose/settings.h"
#include "run/trial.h"

namespace opdiff {

// What has computed a result again.
enum class Reference : uint8_t {
  kFormula,        // One of our own, in float64; or a runtime, if `on_golden_inputs` says so.
  kGolden,         // The golden model, in lockstep.
  kWideKernel,     // The CPU's kernel in a wider type.
  kGoldenFormula,  // That of the golden's operator, with its weights, for another implementation's tensors.
};

// An own error: an output set against a reference that was given the same inputs.
struct Replay {
  double error = 0;  // Relative L2.
  double limit = 0;
  double worst = 0;  // Of one element.
  double worst_limit = 0;
  uint32_t variant = 0;
  bool verified = false;          // The same formula reproduces the golden.
  bool on_golden_inputs = false;  // Instead, the target's own code ran on the golden's inputs.

  Reference reference = Reference::kFormula;

  bool ByFormula() const { return reference == Reference::kFormula && !on_golden_inputs; }
  bool Failed() const { return error > limit || worst > worst_limit; }
};

// The elements of a float16 output that are NaN, infinite, or at the largest value, where devices saturate.
struct Overflow {
  uint64_t elements = 0;        // Where the golden is too large for float16, or there is no golden.
  uint64_t nonfinite = 0;       // Of those.
  double golden_magnitude = 0;  // The largest at those places.
  uint64_t shared = 0;          // Where the golden is the same.
};

enum class Symptom : uint8_t;
class Inspector;

// Something wrong that the ranks of a joined run show among themselves. It explains an error at or soon after `op`.
struct RankFault {
  size_t op = 0;
  Symptom symptom{};
  std::string words;
  std::optional<int64_t> rank;
  bool of_weight = false;
  bool certain = false;  // It is a fault even where no compared tensor shows it.
};

// How what goes into the softmax differs between two forms of one attention.
struct ScoresError {
  double error = 0;       // Of the median row, relative L2, where neither side's mask hides a key.
  double other_mask = 0;  // The share of rows in which only one side hides some key.
  double sampling = 0;    // By how much that may be too large, if not all rows were looked at.
};

// Some elements of a weight. They are the same ones in every step, and on both sides. From statistics, they are its
// extremes.
struct WeightSample {
  uint32_t pair = 0;
  std::vector<float> target;
  std::vector<float> golden;
};

// An output that is too far off when its model runs as its user runs it, with no node watched.
struct UntouchedError {
  uint32_t pair = 0;
  double error = 0;
  double limit = 0;
};

// Rounding that sound code has made large, in lockstep. The first two are indices into the Pairing.
struct Magnified {
  uint32_t pair = 0;
  uint32_t output = 0;  // The model's worst result.
  double error = 0;
  double output_error = 0;      // When the golden runs freely.
  double output_row_error = 0;  // Of its median row.
  bool explained = true;        // The golden's code does as much if its own tensors are rounded.
};

// What the judge needs beyond the measurements. Plain data.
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

  std::unordered_map<size_t, ScoresError> scores;  // By the pair of an attention's result.
  // By pair: one side has changed an earlier tensor by more than a cast could, while the other has handed it on as it
  // was; or, between two implementations, has changed its scale.
  std::unordered_set<size_t> changed_alone;
  std::vector<WeightSample> weights;  // Of the trained ones, if the run makes gradients.

  // These are empty unless the target is compiled.
  std::unordered_map<size_t, Overflow> overflows;  // By value pair.
  std::vector<double> gains;                       // By operator: see GainOfWeights.
  bool quantizing_graph = false;                   // It has operators that quantize, and the user does not deny them.

  std::unordered_map<size_t, const KernelTrial*> kernels;  // By pair: the stored check that its replay comes from.
  bool alone = false;                                      // There is no golden.

  // The rest comes from an Inspector.
  bool in_lockstep = false;  // The golden was given the target's tensors, so every error is an own error.
  std::vector<Magnified> magnified;
  std::unordered_map<size_t, uint32_t> makers;  // By the pair of a cached tensor, the module that has written it.
  std::vector<bool> unreplayable;               // By operator, or empty: no rank computed its joined values together.
  std::vector<RankFault> rank_faults;
  std::vector<size_t> stray_weights;  // The sorted pairs of the weights whose copies differ between the ranks.
  std::vector<UntouchedError> untouched;
  uint64_t hidden_values = 0;  // Nodes in branches, bodies and functions, and values that are not tensors.
  bool quantized_regions = false;
  // By the pair of two implementations, how many times the code since the last pairs may magnify their error.
  std::unordered_map<size_t, double> magnifications;

  // By the pair of a weight that is stored as codes, the largest error that its format explains.
  std::unordered_map<size_t, double> format_limits;

  uint64_t OutsideOf(size_t pair) const { return outside_tolerance.empty() ? 0 : outside_tolerance[pair]; }
  Overflow OverflowOf(size_t pair) const { return overflows.contains(pair) ? overflows.at(pair) : Overflow{}; }
  const Replay* ReplayOf(size_t pair) const { return replays.empty() || !replays[pair] ? nullptr : &*replays[pair]; }
};

// `inspector` may be null.
Evidence GatherEvidence(const MeasuredRuns& runs, const Settings& settings, const Selection& selection,
                        const Inspector* inspector, WorkerPool& pool);

}  // namespace opdiff
