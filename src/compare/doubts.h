#pragma once

#include <string>
#include <vector>

#include "diagnose/diagnosis.h"

namespace opdiff {

// Warnings for what a diagnosis assumed or could not settle.
std::vector<std::string> Doubts(const MeasuredRuns& runs, const Diagnosis& diagnosis, const Settings& settings);

}  // namespace opdiff
