#pragma once

#include "compat/msaccucmp/commands.h"

// `compare` of two files.
namespace opdiff::msaccucmp {

// Writes nothing: the metrics are the outcome's lines.
Outcome CompareArrays(const CompareFlags& flags, WorkerPool& pool, Progress* progress);

Outcome CompareHdf5(const CompareFlags& flags, WorkerPool& pool, Progress* progress);

}  // namespace opdiff::msaccucmp
