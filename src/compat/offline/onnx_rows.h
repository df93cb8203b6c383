#pragma once

#include "compat/msaccucmp/dump_table.h"
#include "diagnose/measurements.h"

namespace opdiff::msprobe {

// The table of an ONNX target, in the columns of an .om's: a row for each input and output of each node. Weights have
// none.
msaccucmp::DumpTable TabulateNodes(const MeasuredRuns& runs, const msaccucmp::MetricColumns& columns, WorkerPool& pool,
                                   Progress* progress);

}  // namespace opdiff::msprobe
