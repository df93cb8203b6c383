#pragma once

#include "diagnose/measurements.h"

// Masks such as -1e9 and -1e4. They swamp a norm as a dtype's lowest value does, but they could also be data.
namespace opdiff {

// Whether both numbers are the same such depth, perhaps rounded or with a score added.
bool SameFiniteMask(double target, double golden);

// Whether the rest of a tensor, of this magnitude, is as far from the depth as scores are from a mask.
bool DwarfedByMask(double magnitude, double depth);

// Measures a pair again without the masks that both sides hold, if the golden looks masked. Returns whichever of that
// and `whole` has the larger error, so that data which is taken for a mask hides nothing.
Metrics MeasureBesideFiniteMasks(const Run& target, const Run& golden, const ValuePair& pair, const Metrics& whole,
                                 const MeasureOptions& options, WorkerPool& pool);

}  // namespace opdiff
