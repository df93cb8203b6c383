#pragma once

#include "diagnose/diagnosis.h"

namespace opdiff {

// Where an error shows first in an input, names the calls just before it that only one run makes.
void NoteLoneCalls(const MeasuredRuns& runs, Diagnosis& diagnosis);

}  // namespace opdiff
