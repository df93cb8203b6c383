#pragma once

#include "diagnose/evidence.h"
#include "run/trial.h"

// Sets the limits of an own error that was measured by running code: the golden model in lockstep, or a kernel in a
// wider type. A bfloat16 result may be 2 roundings off, which is 0.78%. If disturbing its inputs by one rounding moves
// the reference by 0.4%, as it may in a softmax, it may be 0.78% + 2.5 x 0.4% off.
namespace opdiff {

Deviation DeviationOf(const Metrics& metrics, bool discrete);

// The median of |t - g| / |g| over a sample, where an element that is smaller than most is set against those. Unlike a
// row's error, it is not hidden by a few massive channels.
double TypicalElementError(const Tensor& target, const Tensor& reference);

// Raises each measure to the other's, unless the other has overflowed and so says nothing.
void KeepLarger(const Deviation& other, Deviation& deviation);

// A reference whose terms cancel to exactly zero gives no scale, so the distance that a probe moves it stands for one.
// Returns false, and changes nothing, for any other reference.
bool TakeAsScale(const Metrics& measured, const Metrics& probe, Trial& trial);

// The floor of a result of this type that has this measurement, where code works with `roundoff`.
double TrialFloor(double roundoff, std::optional<DType> dtype, const Metrics& metrics);

Replay ReplayOf(const Trial& trial, Reference reference);

// For code that is known to round no more than the reference's, which made `own_noise` by doing so.
void Tighten(const Trial& trial, const Deviation& own_noise, Replay& replay);

// Whether it has failed so far, and a further disturbance might still explain that.
bool WantsProbe(const Trial& trial, int probes_so_far);

// One result of a kernel, beside that of the same kernel in a wider type. It borrows the two tensors.
class KernelResult {
 public:
  // `roundoff` is that of the narrowest type among the kernel's operands.
  KernelResult(TensorPtr result, TensorPtr reference, double roundoff, WorkerPool& pool);

  const Trial& trial() const { return trial_; }
  // Takes what the reference gives for disturbed inputs.
  void AddProbe(const Tensor& moved, WorkerPool& pool);
  // For a recording, unless it is within one rounding. Each element is made of about `terms` of the largest operand.
  std::optional<KernelTrial> Describe(double terms) const;

 private:
  TensorPtr result_;
  TensorPtr reference_;
  Trial trial_;
  Metrics measured_;
};

}  // namespace opdiff
