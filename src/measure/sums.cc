#include "measure/sums.h"

#include <cmath>
#include <limits>

namespace opdiff {

// The pairwise update of Chan, Golub and LeVeque.
void Scatter::Add(const Scatter& other) {
  if (other.count_ == 0) return;
  if (count_ == 0) {
    *this = other;
    return;
  }
  const long double share = static_cast<long double>(other.count_) / (count_ + other.count_);
  const long double step = other.mean_ - mean_;
  squares_ += other.squares_ + step * step * share * count_;
  mean_ += std::isfinite(step) ? step * share : other.mean_;
  count_ += other.count_;
  least_ = std::min(least_, other.least_);
  greatest_ = std::max(greatest_, other.greatest_);
}

Moments Scatter::ToMoments() const {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  if (count_ == 0) return {kNan, kNan};
  return {static_cast<double>(mean_),
          IsFinite() ? static_cast<double>(std::sqrt(std::max(0.0L, squares_) / count_)) : kNan};
}

UnitScale Scatter::Scale() const {
  if (least_ == greatest_) return {.least = least_};
  const double power = std::ldexp(1.0, std::clamp(-std::ilogb(std::max(-least_, greatest_)), -1000, 1000));
  return {power, least_ * power, 1 / (greatest_ * power - least_ * power)};
}

void ExtraTotals::Add(const ExtraTotals& other) {
  errors.Add(other.errors);
  target.Add(other.target);
  golden.Add(other.golden);
}

static_assert(std::numeric_limits<long double>::max_exponent >= 8 * std::numeric_limits<double>::max_exponent,
              "long double must hold the product of two sums of squares");

void Scrubbed::Add(const Scrubbed& other) {
  target_nonfinite += other.target_nonfinite;
  golden_nonfinite += other.golden_nonfinite;
  nonfinite_mismatches += other.nonfinite_mismatches;
  masked += other.masked;
  magnitudes.Add(other.magnitudes);
}

void FitSums::Add(const FitSums& other) {
  count += other.count;
  error += other.error;
  error_squared += other.error_squared;
  correlation += other.correlation;
  reference_squared += other.reference_squared;
}

void Totals::Add(const Totals& other) {
  sums.Add(other.sums);
  scrubbed.Add(other.scrubbed);
}

Metrics Totals::ToMetrics(uint64_t elements) const {
  const long double norms = std::sqrt(sums.target_squares * sums.golden_squares);
  return {
      .elements = elements,
      .differing = sums.differing,
      .target_norm = static_cast<double>(std::sqrt(sums.target_squares)),
      .golden_norm = static_cast<double>(std::sqrt(sums.golden_squares)),
      .distance = static_cast<double>(std::sqrt(sums.difference_squares)),
      .cosine = norms > 0 ? std::clamp(static_cast<double>(sums.dot / norms), -1.0, 1.0)
                          : std::numeric_limits<double>::quiet_NaN(),
      .max_absolute_error = sums.max_absolute_error,
      .target_magnitude = std::max(sums.magnitudes.target, scrubbed.magnitudes.target),
      .golden_magnitude = std::max(sums.magnitudes.golden, scrubbed.magnitudes.golden),
      .max_relative_error = sums.max_relative_error,
      .within_thousandth = elements - sums.beyond_thousandth,
      .within_five_thousandths = elements - sums.beyond_five_thousandths,
      .target_nonfinite = scrubbed.target_nonfinite,
      .golden_nonfinite = scrubbed.golden_nonfinite,
      .nonfinite_mismatches = scrubbed.nonfinite_mismatches,
      .masked = scrubbed.masked,
  };
}

}  // namespace opdiff
