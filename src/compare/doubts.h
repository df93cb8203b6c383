#pragma once

#include <string>
#include <vector>

#include "diagnose/diagnosis.h"

namespace opdiff {

// Warnings for what a diagnosis assumed or could not settle.
std::vector<std::string> Doubts(const MeasuredRuns& runs, const Diagnosis& diagnosis, const Settings& settings);

// Whether it puts a large error down to rounding, which a finding in that step or an earlier one explains better.
bool TellsOfGrowth(std::string_view warning);

}  // namespace opdiff
