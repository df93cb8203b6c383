#pragma once

#include <array>
#include <span>

namespace opdiff {

// The largest value, the least, the sum and the sum of squares, which is NaN if any value is. The recorder takes its
// statistics from this: it reads memory once where PyTorch reads it three times, and memory sets the pace.
std::array<double, 4> SummarizeFloats(std::span<const float> values);

}  // namespace opdiff
