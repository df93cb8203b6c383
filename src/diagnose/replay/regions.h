#pragma once

#include "diagnose/evidence.h"

// Own errors of code that the two runs do not record as one pair of operators.
namespace opdiff {

// A fused attention and an eager one share no argument that could be compared, and neither do a bool mask and an
// additive one. Their results tell little too, since a softmax magnifies rounding. So this compares what goes into the
// softmax: as an eager form recorded it, or as a fused call's own arguments give it. It gives nothing for other
// operators, and for two calls whose arguments all pair.
std::optional<ScoresError> CompareScores(const MeasuredRuns& runs, const OpPair& op);

// Fills in Evidence::changed_alone.
void FindChanges(const MeasuredRuns& runs, WorkerPool& pool, Evidence& evidence);

}  // namespace opdiff
