#pragma once

#include <vector>

#include "diagnose/diagnosis.h"

namespace opdiff {

// Makes each fault a finding, which outlives the runs. The tensors, and `inspector` unless that is null, say how its
// error looks. They cannot add a fault or take one away.
std::vector<Finding> MakeFindings(const MeasuredRuns& runs, const Evidence& evidence, const Selection& selection,
                                  std::span<const Fault> faults, const Inspector* inspector, WorkerPool& pool);

// Makes one finding of each fault that recurs: at one line of the model, in the calls of one kind of operator, in later
// steps, on other ranks or on other samples. The first stands for the rest, and lists them as its places. The findings
// come in the order of their runs.
std::vector<Finding> MergeFindings(std::vector<Finding> findings);

}  // namespace opdiff
