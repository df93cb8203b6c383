#pragma once

#include "compare/result.h"

namespace opdiff {

// False if so little pairs, or agrees, that any finding would be chance.
bool SameModel(const MeasuredRuns& runs, const Diagnosis& diagnosis);

// Adds what went unchecked in one pair of runs, and is not vouched for by what was compared after it.
void NoteGaps(const MeasuredRuns& runs, const Diagnosis& diagnosis, bool same_model, Result& result);

// Says that no operator pairs, with names from each side.
std::string NothingPairs(const Run& target, const Run& golden);

}  // namespace opdiff
