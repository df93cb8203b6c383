#pragma once

#include <optional>

#include "diagnose/difference.h"

// What number formats alone explain.
namespace opdiff {

inline constexpr double kLargestFloat16 = 65504;

// The relative error that any operator in this type may add: one rounding, or 8 for wide types, whose sums are not
// kept in a still wider one. 0 for integers.
double Floor(std::optional<DType> dtype);

// The relative L2 error that flushing a tensor's smallest elements can cause, given the root mean square of all.
double Underflow(std::optional<DType> dtype, double rms);

// Both of the above, for the narrower side.
double Floor(const ValuePair& pair, const Difference& difference);

// Whether a pair holds whole numbers, so that no error of it is rounding. Integers against floats do where they are
// further apart than a cast could take them.
bool IsDiscrete(const ValuePair& pair, const Difference& difference);

// Of both runs. 8-bit floats do not count: they hold single tensors, and no run computes in them throughout.
std::optional<DType> NarrowestFloat(const Pairing& pairing);

// The root mean square and the largest magnitude of the golden's elements; 0 where unknown.
double GoldenRms(const ValuePair& pair, const Difference& difference);
double LargestMagnitude(const Value& value);

}  // namespace opdiff
