#pragma once

#include <string>
#include <vector>

#include "compare/conclusion.h"
#include "diagnose/diagnosis.h"

namespace opdiff {

// Warns of what a diagnosis assumed or could not settle.
void NoteWarnings(const MeasuredRuns& runs, const Diagnosis& diagnosis, const Settings& settings, UnitRecord& record);

}  // namespace opdiff
