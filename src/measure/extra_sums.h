#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "measure/metrics.h"

// What ranges of places add to ExtraMetrics.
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

}  // namespace opdiff
