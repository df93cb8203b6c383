#pragma once

#include "diagnose/diagnosis.h"

namespace opdiff {

// Looks at the tensors behind the faults, and gives an item for each. The error is taken against the replay where there
// is one, since inherited error would blur it against the golden.
std::vector<std::optional<Description>> DescribePatterns(const MeasuredRuns& runs, const Evidence& evidence,
                                                         std::span<const Fault> faults, WorkerPool& pool);

}  // namespace opdiff
