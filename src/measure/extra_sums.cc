#include "measure/extra_sums.h"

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

}  // namespace opdiff
