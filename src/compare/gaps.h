#pragma once

#include "compare/result.h"

namespace opdiff {

// Adds what went unchecked in one pair of runs, and is not vouched for by what was compared after it.
void NoteGaps(const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result);

// Says that no operator pairs, with names from each side.
std::string NothingPairs(const Run& target, const Run& golden);

}  // namespace opdiff
