#pragma once

#include "compare/result.h"
#include "diagnose/settings.h"

// What keeps saved tensors from passing, although none that was compared is wrong.
namespace opdiff {

// Nothing vouches for a saved tensor that has no partner, unless it is a second name for a weight that has one.
void NoteUnpairedTensors(const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result);

// Notes the files that could hold results and were not read. Adds the patterns that cover one to `matched`.
void NoteUnreadFiles(const MeasuredRuns& runs, const Settings& settings, Result& result,
                     std::vector<std::string>& matched);

}  // namespace opdiff
