#pragma once

#include "diagnose/diagnosis.h"

// Where a diagnosis must know that its runs were joined. Neither function does anything to other runs.
namespace opdiff::shard {

// Before Blame: an operator whose joined values no rank computed together proves nothing by its replay.
void DropReplays(const MeasuredRuns& runs, Evidence& evidence);

// After DescribePatterns: gives each finding the rank at fault, if one is, and that rank's own name for the operator.
// A finding that a collective caused moves to the collective.
void PlaceFindings(const MeasuredRuns& runs, Diagnosis& diagnosis, WorkerPool& pool);

}  // namespace opdiff::shard
