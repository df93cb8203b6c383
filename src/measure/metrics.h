#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>

namespace opdiff {

// Of the elements of one tensor. The deviation is the population's.
struct Moments {
  double mean = 0;
  double deviation = 0;
};

// What Measure gives only when asked. Here no place is left out, so NaN and infinity spread into every result, even
// through a maximum. Moments and divergence take the real part of a complex number.
struct ExtraMetrics {
  // With MeasureOptions::error_sums. An element's ratio error is |t / g - 1| where |g| > 2^-52, and otherwise 0.
  double absolute_error_sum = 0;
  double ratio_error_sum = 0;
  double max_ratio_error = 0;
  // With MeasureOptions::moments.
  Moments target;
  Moments golden;
  // With MeasureOptions::divergence: Kullback and Leibler's, of the target from the golden. Each side becomes a
  // distribution by being scaled to [0, 1], raised to at least 2^-23 and divided by its sum; a constant one is uniform.
  double divergence = 0;
};

// How two tensors of equal size differ. Plain data.
//
// A place where either side is NaN or infinite is counted below and is zero on both sides for everything else. So is
// a masked place. A complex difference is taken by its modulus.
struct Metrics {
  uint64_t elements = 0;
  uint64_t differing = 0;  // Finite, unmasked places whose values are not equal. Exact for integers of any size.

  double target_norm = 0;  // L2.
  double golden_norm = 0;
  double distance = 0;  // The L2 norm of the difference.
  double cosine = 0;    // NaN where a norm is zero.
  double max_absolute_error = 0;
  // The largest finite |x| outside masks. Unlike the rest, each takes in places where only the other side is not
  // finite.
  double target_magnitude = 0;
  double golden_magnitude = 0;

  // An element's relative error is |(t - g) / g|, in float32 if both dtypes are floats of at most 32 bits and else in
  // float64. Where g is 0, that type's epsilon is first added to both. It can overflow to infinity.
  double max_relative_error = 0;
  uint64_t within_thousandth = 0;        // Elements whose relative error is below 0.001.
  uint64_t within_five_thousandths = 0;  // Below 0.005.

  uint64_t target_nonfinite = 0;
  uint64_t golden_nonfinite = 0;
  uint64_t nonfinite_mismatches = 0;  // Places where the sides are not both NaN, both +inf, both -inf or both finite.
  uint64_t masked = 0;                // See MeasureOptions.

  // With MeasureOptions::rows. A row's error is its largest |t - g| over its largest |g|. These are the median of
  // those, rounded down by up to a fifth, and the largest. For the largest, a row that is smaller than most is set
  // against the size of those, since the relative error of what is nearly zero means nothing.
  float typical_row_error = 0;
  float worst_row_error = 0;
  float far_rows = 0;      // The share of rows whose error is an eighth or more.
  float padded_error = 0;  // It is above 0 if rows of padding were left out, and then the relative error with them.

  // Null unless some were asked for. They are kept apart because a million Metrics may be held at once.
  std::shared_ptr<const ExtraMetrics> extra;

  bool Identical() const { return differing == 0 && nonfinite_mismatches == 0; }

  // distance / golden_norm; infinite if only the golden is all zero.
  double RelativeError() const {
    if (distance == 0) return 0;
    return golden_norm > 0 ? distance / golden_norm : std::numeric_limits<double>::infinity();
  }
};

}  // namespace opdiff
