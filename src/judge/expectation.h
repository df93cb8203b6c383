#pragma once

#include <array>
#include <deque>

#include "judge/flow.h"
#include "judge/training.h"

namespace opdiff {

// A difference held against its limit. From statistics, it is the one that comes closest to its own.
struct LimitCheck {
  double error = 0;
  double expected = 0;
  Limit limit = Limit::kNone;
  uint32_t edge = kNoIndex;
  double noise_free = 0;  // The limit without what gates may add, since that is noise and changes no scale.
  bool stray = false;     // Some rows or elements are far off, although the whole is within the limit.

  bool Within() const { return error <= expected && !stray; }
  Assessment As(State state, Reason reason = Reason::kNone) const { return {expected, state, reason, limit, edge}; }
  Assessment As(const Assessment& other) const { return As(other.state, other.reason); }
};

// What may have happened to an error on its way to a tensor.
struct Allowance {
  bool several_operators = false;  // Code that was not dumped.
  double input_error = 0;
  double jumps = 0;            // How much to allow for elements that crossed a threshold: 0, or a factor.
  const Flow* from = nullptr;  // What edges bring. Without it, the worst of all earlier tensors counts.
  double of_kind = 0;          // What the operator's kind makes of that.
  bool guessed_edges = false;  // Any recent tensor may be among them.
};

// Sets the limits. Where edges do not tell what reaches a tensor, it goes by the worst error of the run so far.
class Expectation {
 public:
  Expectation(const MeasuredRuns& runs, const Evidence& evidence, const History& history, bool weights_moved);

  LimitCheck OfActivation(size_t op, const MeasuredPair& item, const Allowance& allowance) const;
  // Accumulated error is no excuse for a weight. Only training, or quantization, is.
  LimitCheck OfWeight(const MeasuredPair& item) const;

  // Replaces an activation's limit by one that follows from a sound run's error there, if the user gave such a run.
  void GoByHealthyRun(const MeasuredPair& item, LimitCheck& check) const;

  void Accept(size_t op, const Difference& difference);
  // The relative L2 error of the worst tensor so far, plus a rounding.
  double Level() const;
  double baseline() const { return baselines_[0]; }
  // Whether it is a call after the gradients and outside all modules. An optimizer magnifies their errors.
  bool InOptimizer(size_t op) const;
  // Whether it also follows the last gradient, so that the next step's weights will judge it.
  bool UpdatesWeights(size_t op) const { return op > last_gradient_op_ && InOptimizer(op); }
  // Whether each tensor is held to the rounding of its own type, as in a checkpoint.
  bool independent() const { return runs_.target.independent || runs_.golden.independent; }

 private:
  double Baseline(size_t op, size_t kind) const;
  double Recent(size_t op) const;
  bool HasStrayRows(size_t op, const MeasuredPair& item, const Allowance& allowance, double expected) const;

  const MeasuredRuns& runs_;
  const Evidence& evidence_;
  double type_floor_;
  double floor_;  // With any quantization noise.
  size_t first_gradient_op_;
  size_t last_gradient_op_;
  bool has_tree_;
  double earlier_level_ = 0;  // The baseline of earlier steps. These three are 0 in the first step.
  double trained_error_ = 0;
  double drift_ = 0;  // The typical distance of a weight from the golden's.
  // From statistics there are three: for the extremes, the mean and the norm. Otherwise only the first counts.
  std::array<double, 3> baselines_{};
  double forward_level_ = 0;
  double worst_row_ = 0;  // Of the last tensor that was accepted.
  // Accepted errors too large for the baseline count for a while. These are the recent ones, in falling order.
  struct Spike {
    size_t op;
    double error;
  };
  std::deque<Spike> spikes_;
};

}  // namespace opdiff
