#pragma once

#include "compare/measured_runs.h"
#include "compare/result.h"

namespace opdiff {

// Adds the counts of one pair of runs, and what reading them had to say, to its share of the result.
void Tally(const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result);

// Whether it is an input that was not compared again, as it is just its producer's output.
inline bool IsEdgeOnly(const ValuePair& pair) { return !pair.Paired() && pair.Either().producer != kNoIndex; }

// Why a pair of tensors was not compared, with the remedy.
std::string SkipReason(const MeasuredRuns& runs, size_t pair_index);

}  // namespace opdiff
