#pragma once

#include <vector>

#include "diagnose/measurements.h"

namespace opdiff::shard {

// The value pairs, sorted, of the trained weights that the data-parallel ranks of a joined target do not hold alike.
std::vector<size_t> StrayWeights(const MeasuredRuns& runs);

}  // namespace opdiff::shard
