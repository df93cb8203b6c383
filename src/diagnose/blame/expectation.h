#pragma once

#include <array>
#include <deque>

#include "diagnose/diagnosis.h"

namespace opdiff {

// An accepted error raises what is expected of later tensors only this far.
inline constexpr double kLargestBaseline = 0.15;
// Where nothing can be replayed, rounding is believed up to so many floors.
inline constexpr double kLongestCreep = 1000;

// A difference held against its limit. From statistics, it is the one that comes closest to its own.
struct Gauge {
  double error = 0;
  double expected = 0;
  bool stray = false;  // One element is far off, although the whole is within the limit.

  bool Within() const { return error <= expected && !stray; }
};

// What may have happened to an error on its way to a tensor.
struct Allowance {
  bool several_operators = false;  // Code that was not dumped.
  double input_error = 0;
  double jumps = 0;                // How much to allow for elements that crossed a threshold: 0, or a factor.
  bool untouched = false;          // One kernel, with identical inputs.
  std::optional<double> baseline;  // What edges bring, in place of the worst of all earlier tensors.
};

// The error that the run so far explains.
class Expectation {
 public:
  Expectation(const MeasuredRuns& runs, const Evidence& evidence, const History& history);

  Gauge OfActivation(size_t op, const ValuePair& pair, const Difference& difference, const Allowance& allowance) const;
  // Accumulated error is no excuse for a weight. Only training, or quantization, is.
  Gauge OfWeight(const ValuePair& pair, const Difference& difference) const;

  void Accept(size_t op, const Difference& difference);
  // The relative L2 error of the worst tensor so far, plus a rounding.
  double Level() const;
  double baseline() const { return baselines_[0]; }
  // Whether each tensor is held to the rounding of its own type, as in a checkpoint.
  bool independent() const { return runs_.target.independent || runs_.golden.independent; }

 private:
  double Baseline(size_t op, size_t kind) const;
  // Whether a flipped gate or optimizer step accounts for an element that is far off.
  bool MayStray(size_t op, const ValuePair& pair, const Difference& difference) const;

  const MeasuredRuns& runs_;
  const Evidence& evidence_;
  double type_floor_;
  double floor_;                // With any quantization noise.
  size_t first_narrow_op_ = 0;  // The first to touch the run's narrowest type.
  size_t first_gradient_op_;
  double earlier_level_ = 0;  // The baseline of earlier steps. These three are 0 in the first step.
  double trained_error_ = 0;
  double drift_ = 0;  // The typical distance of a weight from the golden's.
  // From statistics there are three: for the extremes, the mean and the norm. Otherwise only the first counts.
  std::array<double, 3> baselines_{};
  double forward_level_ = 0;
  // Accepted errors too large for the baseline count for a while. These are the recent ones, in falling order.
  struct Spike {
    size_t op;
    double error;
  };
  std::deque<Spike> spikes_;
};

}  // namespace opdiff
