#pragma once

#include <vector>

#include "diagnose/diagnosis.h"

namespace opdiff {

// Makes each fault a finding, which outlives the runs. The tensors, and `inspector` unless that is null, say how its
// error looks. They cannot add a fault or take one away.
std::vector<Finding> MakeFindings(const MeasuredRuns& runs, const Evidence& evidence, const Selection& selection,
                                  std::span<const Fault> faults, const Inspector* inspector, WorkerPool& pool);

// A tensor that is not what the other ranks hold. That shows only when its run is gone.
struct ReplicaFault {
  RunId run;
  std::string op;
  std::string tensor;
  std::optional<std::string> module_path;
  uint32_t pair = 0;
  double error = 0;
  bool from_statistics = false;
  bool is_weight = false;  // If it is neither of these, a communication delivered it.
  bool is_gradient = false;
};
Finding MakeFinding(const ReplicaFault& fault);

}  // namespace opdiff
