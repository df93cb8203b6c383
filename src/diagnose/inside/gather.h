#pragma once

#include <optional>

#include "diagnose/diagnosis.h"
#include "diagnose/inside/tensor_view.h"

namespace opdiff {

// The inside of one tensor of the target. It has at least one of the views.
struct Inside {
  size_t pair = 0;
  bool complex = false;  // The views have a last axis more, for the real and the imaginary part.
  std::optional<view::TensorView> against_golden;
  std::optional<view::TensorView> against_replay;  // Where that is what shows the fault.
};

// Looks inside the tensors of the first findings, and then those of the few worst other operators.
std::vector<Inside> GatherInsides(const MeasuredRuns& runs, const Diagnosis& diagnosis, WorkerPool& pool);

}  // namespace opdiff
