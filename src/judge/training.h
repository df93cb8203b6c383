#pragma once

#include <map>
#include <optional>

#include "diagnose/diagnosis.h"
#include "judge/flow.h"

// Judges an optimizer's step by how it has changed the weights, and not by their size. With a learning rate of 1e-5, a
// step that goes the wrong way leaves each weight within 0.1% of the golden's, but each change is -1 times the
// golden's.
namespace opdiff {

// What the earlier steps of a rank leave to the next.
struct History {
  struct Weight {
    WeightSample sample;
    double path = 0;            // The furthest that its elements can have moved apart, by the size of its steps.
    double gradient_error = 0;  // The largest so far, since an optimizer remembers its gradients.
  };

  std::optional<int64_t> step;  // The last of them.
  double baseline = 0;
  std::optional<Assessment> taint;     // What a value gets that is off because of those steps.
  std::map<uint64_t, Weight> weights;  // By a hash of the name.
};

class Training {
 public:
  Training(const MeasuredRuns& runs, const Evidence& evidence, const History& history);

  // If the last step has changed this weight otherwise than the golden's: by how many times as much, or NaN if no
  // factor tells it.
  std::optional<double> OtherStep(uint32_t pair) const;
  // Whether it is a vector that is no further off than its steps so far can have taken it. Adam moves an element by a
  // whole step even where its gradient is mere noise, as a key bias's is.
  bool StaysOnPath(const MeasuredPair& weight) const;
  // Whether the golden's weights have changed since the last step.
  bool moved() const { return moved_; }
  // For the next step's history.
  std::map<uint64_t, History::Weight> TakeWeights() { return std::move(weights_); }

 private:
  std::map<uint64_t, History::Weight> weights_;
  bool moved_ = false;
  std::optional<double> of_all_;
  std::map<uint32_t, double> by_pair_;
  std::map<uint32_t, double> paths_;
};

// Where both runs record the gradients of weights: a fault for each weight that gets one on only one side, at its
// module's forward record. Those that are nearest to the loss come first.
std::vector<Fault> LoneGradients(const MeasuredRuns& runs);

}  // namespace opdiff
