#pragma once

#include "formats/byte_range.h"

namespace opdiff {

// Evenly spread over [-1, 1), and the same for the same arguments.
double Noise(uint64_t seed, uint64_t place);

// Packed codes of which one in `one_in` is off by one. With 12, that is as much noise as rounding to them made.
ByteRange Dithered(const ByteRange& codes, int bits, double one_in, uint64_t seed);

}  // namespace opdiff
