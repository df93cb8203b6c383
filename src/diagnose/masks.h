#pragma once

#include "diagnose/measurements.h"

// Masks that the kernel does not know, such as -1e9 and -1e4. They swamp a norm as a dtype's lowest value does, but
// they could also be data.
namespace opdiff {

// Whether both numbers are the same such depth, perhaps rounded or with a score added.
bool SameFiniteMask(double target, double golden);

// Whether the rest of a tensor, of this magnitude, is as far from the depth as scores are from a mask.
bool DwarfedByMask(double magnitude, double depth);

// Masks are filled with float16's lowest value, a round number or far less. Any other number below it was computed.
bool PastFloat16ByChance(double negative);

// Whether it is bool, or its statistics are those of an additive mask, with or without scores.
bool LooksLikeMask(const Value& value);

// Measures a pair again without such masks, if `whole` leaves room for any. Throws Error.
Metrics MeasureBesideFiniteMasks(const Run& target, const Run& golden, const ValuePair& pair, Metrics whole,
                                 const MeasureOptions& options, WorkerPool& pool);

}  // namespace opdiff
