#pragma once

#include "diagnose/measurements.h"

namespace opdiff {

// Rounding to a grid keeps the order of the numbers that share a scale, and merges some. Training, noise or other
// weights change the order, and a factor or a cast to 16 bits merges none that are far apart.
struct GridSigns {
  uint64_t merged = 0;
  uint64_t reordered = 0;

  bool KeepsOrder() const { return 10 * reordered <= merged; }
};

// From a corner of a pair of matrices, along its rows or its columns, whichever looks more like a grid.
GridSigns FindGridSigns(const MeasuredRuns& runs, const ValuePair& pair);

}  // namespace opdiff
