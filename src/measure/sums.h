#pragma once

#include <algorithm>
#include <cstdint>

#include "measure/metrics.h"
#include "tensor/mask.h"

namespace opdiff {

inline constexpr double kThousandth = 0.001;
inline constexpr double kFiveThousandths = 0.005;

// The largest finite |x| of each side.
struct Magnitudes {
  double target = 0;
  double golden = 0;

  void Add(const Magnitudes& other) {
    target = std::max(target, other.target);
    golden = std::max(golden, other.golden);
  }
};

// What a range of places adds to the metrics. A place that is zero on both sides adds nothing.
template <typename Real>
struct Sums {
  Real dot = 0;
  Real target_squares = 0;
  Real golden_squares = 0;
  Real difference_squares = 0;
  double max_absolute_error = 0;
  double max_relative_error = 0;
  uint64_t differing = 0;
  uint64_t beyond_thousandth = 0;
  uint64_t beyond_five_thousandths = 0;
  Magnitudes magnitudes;

  template <typename Other>
  void Add(const Sums<Other>& other) {
    dot += other.dot;
    target_squares += other.target_squares;
    golden_squares += other.golden_squares;
    difference_squares += other.difference_squares;
    max_absolute_error = std::max(max_absolute_error, other.max_absolute_error);
    max_relative_error = std::max(max_relative_error, other.max_relative_error);
    differing += other.differing;
    beyond_thousandth += other.beyond_thousandth;
    beyond_five_thousandths += other.beyond_five_thousandths;
    magnitudes.Add(other.magnitudes);
  }
};

// Counts of the places that are left out of the sums.
struct Scrubbed {
  uint64_t target_nonfinite = 0;
  uint64_t golden_nonfinite = 0;
  uint64_t nonfinite_mismatches = 0;
  uint64_t masked = 0;
  Magnitudes magnitudes;  // At least of those that are not masked.

  bool Any() const { return target_nonfinite + golden_nonfinite + masked > 0; }
  void Add(const Scrubbed& other);
};

// All that is known of a range. Long double holds the square of every float64.
struct Totals {
  Sums<long double> sums;
  Scrubbed scrubbed;

  void Add(const Totals& other);
  Metrics ToMetrics(uint64_t elements) const;
};

}  // namespace opdiff
