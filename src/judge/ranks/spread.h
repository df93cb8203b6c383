#pragma once

#include <vector>

#include "diagnose/diagnosis.h"

namespace opdiff {

// Sorts, and drops repeats.
void SortRanks(std::vector<int64_t>& ranks);

// The ranks that make a fault themselves, sorted.
std::vector<int64_t> RanksOf(const Finding& finding);

// Joins it to an item of the same step and way, if there is one.
void AddSpread(const Spread& more, std::vector<Spread>& spread);

}  // namespace opdiff
