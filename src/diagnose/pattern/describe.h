#pragma once

#include "diagnose/diagnosis.h"

namespace opdiff {

// Looks at the tensors behind each finding, and gives it its pattern and particulars. The error is taken against the
// replay where there is one, since inherited error would blur it against the golden.
void DescribePatterns(const MeasuredRuns& runs, Diagnosis& diagnosis, WorkerPool& pool);

}  // namespace opdiff
