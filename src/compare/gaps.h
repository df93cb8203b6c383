// NaN and infinity that both runs have in the same places. They agree, but no fault can show in them.

#pragma once

#include <optional>

#include "compare/result.h"
#include "diagnose/diagnosis.h"
#include "diagnose/settings.h"

namespace opdiff {

// Whether a pair that passed has some, outside masks and unwritten memory.
bool SharesNan(const MeasuredRuns& runs, const Diagnosis& diagnosis, size_t pair_index);

// What keeps saved tensors from passing, although none that was compared is wrong.

// Notes the files that could hold results and were not read. Adds the patterns that cover one to `matched`.
void NoteUnreadFiles(const MeasuredRuns& runs, const Settings& settings, Result& result,
                     std::vector<std::string>& matched);

// False if so little pairs, or agrees, that any finding would be chance.
bool SameModel(const MeasuredRuns& runs, const Diagnosis& diagnosis);

// Adds what went unchecked in one pair of runs, and is not vouched for by what was compared after it.
void NoteGaps(const MeasuredRuns& runs, const Diagnosis& diagnosis, bool same_model, Result& result);

// Says that no operator pairs, with names from each side.
std::string NothingPairs(const Run& target, const Run& golden);

}  // namespace opdiff
