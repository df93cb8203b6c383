#include "diagnose/rounding.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace opdiff {

double Floor(std::optional<DType> dtype) {
  if (!dtype) return 0;
  return UnitRoundoff(*dtype) * (Info(*dtype).precision_bits > 11 ? 8 : 1);
}

double Underflow(std::optional<DType> dtype, double rms) {
  if (!dtype || !(rms > 0)) return 0;
  double smallest = 0;
  if (*dtype == DType::kFloat16) smallest = 0x1p-24;
  if (*dtype == DType::kBFloat16 || *dtype == DType::kFloat32) smallest = 0x1p-126;  // Accelerators flush subnormals.
  if (*dtype == DType::kFloat8E4M3FN || *dtype == DType::kFloat8E4M3FNUZ) smallest = 0x1p-9;
  if (*dtype == DType::kFloat8E5M2 || *dtype == DType::kFloat8E5M2FNUZ) smallest = 0x1p-16;
  return std::min(1.0, smallest / 2 / rms);
}

double Floor(const ValuePair& pair, const Difference& difference) {
  const double rms = GoldenRms(pair, difference);
  const auto of = [&](const Value& value) { return Floor(value.dtype()) + Underflow(value.dtype(), rms); };
  return std::max(of(*pair.target), of(*pair.golden));
}

bool IsDiscrete(const ValuePair& pair, const Difference& difference) {
  if (!pair.Paired() || !pair.target->dtype() || !pair.golden->dtype()) return false;
  const DType target = *pair.target->dtype();
  const DType golden = *pair.golden->dtype();
  if (IsExact(target) == IsExact(golden)) return IsExact(target);
  const double cast = UnitRoundoff(IsExact(target) ? golden : target);
  if (const Metrics* metrics = difference.metrics)
    return metrics->max_absolute_error > 0.5 && metrics->max_relative_error > cast;
  return std::ranges::any_of(std::array{kMax, kMin}, [&](Statistic which) {
    const std::optional<double> t = pair.target->statistics[which].Number();
    const std::optional<double> g = pair.golden->statistics[which].Number();
    return t && g && std::abs(*t - *g) > std::max(0.5, cast * std::abs(*g));
  });
}

std::optional<DType> NarrowestFloat(const Pairing& pairing) {
  std::optional<DType> narrowest;
  for (const ValuePair& pair : pairing.values) {
    for (const Value* value : {pair.target, pair.golden}) {
      const std::optional<DType> dtype = value != nullptr ? value->dtype() : std::nullopt;
      if (dtype != narrowest && dtype && SizeOf(*dtype) > 1 && Floor(dtype) > Floor(narrowest)) narrowest = dtype;
    }
  }
  return narrowest;
}

double GoldenRms(const ValuePair& pair, const Difference& difference) {
  const double norm = difference.metrics != nullptr ? difference.metrics->golden_norm
                                                    : pair.golden->statistics[kNorm].Number().value_or(0);
  return std::isfinite(norm) && norm > 0 ? norm / std::sqrt(static_cast<double>(pair.golden->elements())) : 0;
}

double LargestMagnitude(const Value& value) {
  const auto magnitude = [&](Statistic which) { return std::abs(value.statistics[which].Number().value_or(0)); };
  const double largest = std::max(magnitude(kMax), magnitude(kMin));
  return std::isfinite(largest) ? largest : 0;
}

}  // namespace opdiff
