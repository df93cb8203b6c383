#pragma once

namespace opdiff {

// Attention masks hold their dtype's lowest value. bfloat16's and float32's pass the first, and float16's the second.
inline constexpr double kSurelyMask = -1.5e38;
inline constexpr double kPossiblyMask = -3e4;
// Older models fill a mask with -10,000, which rounds to about this.
inline constexpr double kShallowMask = -9.9e3;

// Whether two numbers are the same entry of a mask, in two dtypes.
inline bool BothMasks(double a, double b) {
  return (a <= kSurelyMask && b <= kPossiblyMask) || (b <= kSurelyMask && a <= kPossiblyMask);
}

}  // namespace opdiff
