// The sums that the vector loops give for a range of places.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "measure/metrics.h"
#include "tensor/mask.h"

namespace opdiff {

inline constexpr double kLeastDivisor = 0x1p-52;
inline constexpr double kLeastWeight = 0x1p-23;

template <typename Real>
struct ErrorSums {
  Real absolute = 0;
  Real ratio = 0;
  double max_ratio = 0;  // Meaningless unless `ratio` is finite.

  template <typename Other>
  void Add(const ErrorSums<Other>& other) {
    absolute += other.absolute;
    ratio += other.ratio;
    max_ratio = std::max(max_ratio, other.max_ratio);
  }
};

// Sums of the offsets from one of the elements, so that a deviation far below the mean does not cancel away.
template <typename Real>
struct OffsetSums {
  Real origin = 0;
  Real sum = 0;
  Real squares = 0;
  double least = 0;
  double greatest = 0;
};

template <typename Real>
Real OriginOf(Real first) {
  return std::isfinite(first) ? first : 0;
}

// Takes x to (x * power - least) * factor, which lies in [0, 1]. The power of two keeps a range from overflowing.
struct UnitScale {
  double power = 1;
  double least = 0;
  double factor = 0;
};

// Of one side.
class Scatter {
 public:
  Scatter() = default;
  template <typename Real>
  Scatter(const OffsetSums<Real>& sums, uint64_t count)
      : count_(count),
        mean_(sums.origin + static_cast<long double>(sums.sum) / count),
        squares_(sums.squares - static_cast<long double>(sums.sum) * sums.sum / count),
        least_(sums.least),
        greatest_(sums.greatest) {}

  void Add(const Scatter& other);

  bool IsFinite() const { return std::isfinite(mean_); }
  double least() const { return least_; }
  Moments ToMoments() const;
  UnitScale Scale() const;

 private:
  uint64_t count_ = 0;
  long double mean_ = 0;
  long double squares_ = 0;  // About the mean.
  double least_ = 0;
  double greatest_ = 0;
};

struct ExtraTotals {
  ErrorSums<long double> errors;
  Scatter target;
  Scatter golden;

  void Add(const ExtraTotals& other);
};

// Of weights p and q that are not yet divided by their sums, which saves a third pass.
template <typename Real>
struct DivergenceSums {
  Real target_weight = 0;
  Real golden_weight = 0;
  Real weighted_logs = 0;  // Of p ln(p / q).

  template <typename Other>
  void Add(const DivergenceSums<Other>& other) {
    target_weight += other.target_weight;
    golden_weight += other.golden_weight;
    weighted_logs += other.weighted_logs;
  }

  // Only rounding could make it negative.
  double Divergence() const {
    return std::max(0.0, static_cast<double>(weighted_logs / target_weight + std::log(golden_weight / target_weight)));
  }
};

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

// Sums over some elements, from which the best factor and offset follow.
struct FitSums {
  double count = 0;
  double error = 0;          // The sum of e = actual - reference,
  double error_squared = 0;  // of e * e,
  double correlation = 0;    // of e * reference,
  double reference_squared = 0;

  static FitSums Of(double actual, double reference) {
    const double error = actual - reference;
    return {1, error, error * error, error * reference, reference * reference};
  }

  void Add(const FitSums& other);
  // The shares of the squared error that one factor, or one constant, explains.
  double ScaleShare() const { return correlation * correlation / reference_squared / error_squared; }
  double OffsetShare() const { return error * error / count / error_squared; }
  double Factor() const { return 1 + correlation / reference_squared; }
  double Offset() const { return error / count; }
};

// A range's elements, and apart from them those whose error is more than noise.
struct NoiseSums {
  FitSums all;
  FitSums bad;
  uint64_t bad_zeros = 0;
  uint64_t actual_bits = 0;  // Those that are set in any actual element.
  double least = 0;          // Of both sides, and 0.
  double worst = 0;          // The largest bad error.
};

// All that is known of a range. Long double holds the square of every float64.
struct Totals {
  Sums<long double> sums;
  Scrubbed scrubbed;

  void Add(const Totals& other);
  Metrics ToMetrics(uint64_t elements) const;
};

}  // namespace opdiff
