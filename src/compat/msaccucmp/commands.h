#pragma once

#include "base/progress.h"
#include "base/worker_pool.h"
#include "compat/msaccucmp/flags.h"
#include "compat/msaccucmp/outputs.h"

// Each throws Error if it can do nothing at all. `progress` may be null.
namespace opdiff::msaccucmp {

// `compare`, for whatever the two paths are.
Outcome Compare(const CompareFlags& flags, WorkerPool& pool, Progress* progress);

// `compare` of two folders of dumps writes the table with its advice, the mapping table, one operator, or a batch.
Outcome CompareFolders(const CompareFlags& flags, WorkerPool& pool, Progress* progress);

Outcome FileCompare(const FileCompareFlags& flags, WorkerPool& pool, Progress* progress);

Outcome Convert(const ConvertFlags& flags, WorkerPool& pool, Progress* progress);

Outcome AnalyzeOverflow(const OverflowFlags& flags, WorkerPool& pool, Progress* progress);

// `msprobe parse`, which sets only dumps, output, type and threads.
Outcome Parse(const ConvertFlags& flags, WorkerPool& pool, Progress* progress);

}  // namespace opdiff::msaccucmp
