#include "diagnose/difference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "diagnose/masks.h"

namespace opdiff {
namespace {

using Kind = Difference::Kind;

// Minus infinity against anything but a mask is an overflow.
bool Overflowed(const Value& target, const Value& golden) {
  return std::isinf(target.statistics[kMin].Number().value_or(0)) &&
         PastFloat16ByChance(golden.statistics[kMin].Number().value_or(0));
}

// Any error of integers is a fault, but their mean is a float. Our recorder sums them exactly and gives no norm, and
// msprobe sums them in float32.
bool MeanOfSameIntegers(const Value& target, const Value& golden, double error) {
  const bool one_recorder =
      target.statistics[kNorm].Number().has_value() == golden.statistics[kNorm].Number().has_value();
  return !HoldsFloats(target) && !HoldsFloats(golden) && error <= (one_recorder ? 1e-14 : 1e-5);
}

// Each statistic is set against the size of the tensor's elements, since a mean or a minimum may itself be near zero.
Difference FromStatistics(const Value& target, const Value& golden) {
  std::array<std::optional<double>, kStatisticCount> t;
  std::array<std::optional<double>, kStatisticCount> g;
  for (size_t i = 0; i < kStatisticCount; ++i) {
    t[i] = target.statistics[i].Number();
    g[i] = golden.statistics[i].Number();
  }
  const bool all_nan = t[kMax] && g[kMax] && std::isnan(*t[kMax]) && std::isnan(*g[kMax]);
  if (all_nan && golden.elements() > 1) return {.kind = Kind::kSkipped, .skip = Skip::kAllNan};
  const bool masked = t[kMin] && g[kMin] && BothMasks(*t[kMin], *g[kMin]) && !Overflowed(target, golden);
  const double largest = std::max(std::abs(g[kMax].value_or(0)), masked ? 0 : std::abs(g[kMin].value_or(0)));
  const double rms = g[kNorm] ? *g[kNorm] / std::sqrt(static_cast<double>(golden.elements())) : largest;
  // Of a tensor with a mask such as -1e9, only Max speaks of the scores.
  const double top = std::abs(g[kMax].value_or(0));
  const bool swamped =
      top > 0 && t[kMin] && g[kMin] && SameFiniteMask(*t[kMin], *g[kMin]) && DwarfedByMask(top, *g[kMin]);
  const std::array<double, kStatisticCount> scales = {swamped ? top : largest, largest, rms, g[kNorm].value_or(0)};

  Difference difference{.kind = Kind::kSkipped, .skip = Skip::kNoStatistics};
  for (size_t i = 0; i < kStatisticCount; ++i) {
    if (!t[i] || !g[i]) continue;
    if (difference.kind == Kind::kSkipped) difference = {.kind = Kind::kIdentical};
    if (target.statistics[i] == golden.statistics[i] || (masked && (i != kMax || BothMasks(*t[i], *g[i])))) continue;
    if (!std::isfinite(*t[i]) || !std::isfinite(*g[i])) {
      // The mean and norm of a 16-bit tensor can overflow while every element is finite.
      if (i == kMax || i == kMin) return {.kind = Kind::kNonFinite, .error = std::numeric_limits<double>::infinity()};
      continue;
    }
    const double error = std::abs(*t[i] - *g[i]) / (std::isfinite(scales[i]) ? scales[i] : std::abs(*g[i]));
    if (i == kMean && MeanOfSameIntegers(target, golden, error)) continue;
    difference.kind = Kind::kNumeric;
    difference.statistic_errors[i] = static_cast<float>(error);
    difference.error = std::max(difference.error, error);
  }
  return difference;
}

Difference FromChecksums(const Value& target, const Value& golden) {
  Difference difference = FromStatistics(target, golden);
  if (target.checksum.empty() || golden.checksum.empty() || target.dtype() != golden.dtype()) return difference;
  if (target.checksum == golden.checksum) return {.kind = Kind::kIdentical};
  return difference.kind == Kind::kSkipped || difference.kind == Kind::kIdentical ? Difference{.kind = Kind::kNumeric}
                                                                                  : difference;
}

Difference FromElements(const ValuePair& pair, const Outcome& outcome) {
  const Metrics* metrics = std::get_if<Metrics>(&outcome);
  if (metrics == nullptr) {
    return {.kind = Kind::kSkipped,
            .skip = std::holds_alternative<Unreadable>(outcome) ? Skip::kUnreadable : Skip::kNoFile};
  }
  if (metrics->nonfinite_mismatches > 0 || (metrics->masked > 0 && Overflowed(*pair.target, *pair.golden))) {
    return {.kind = Kind::kNonFinite, .error = std::numeric_limits<double>::infinity(), .metrics = metrics};
  }
  return {.kind = metrics->Identical() ? Kind::kIdentical : Kind::kNumeric,
          .error = metrics->RelativeError(),
          .metrics = metrics};
}

}  // namespace

Statistic Difference::WorstStatistic() const {
  return static_cast<Statistic>(std::max_element(statistic_errors.begin(), statistic_errors.end()) -
                                statistic_errors.begin());
}

Difference DifferenceOf(const Pairing& pairing, const Measurements& measurements, size_t pair_index) {
  const ValuePair& pair = pairing.values[pair_index];
  if (!pair.Paired()) return {};
  const Value& target = *pair.target;
  const Value& golden = *pair.golden;
  if (target.IsTensor() != golden.IsTensor()) return {.kind = Kind::kType};
  if (!target.IsTensor()) return {.kind = target.scalar == golden.scalar ? Kind::kIdentical : Kind::kScalar};
  if (target.elements() != golden.elements()) return {.kind = Kind::kSize};
  if (target.elements() == 0) return {.kind = Kind::kIdentical};
  if (pair.other_layout) return FromStatistics(target, golden);
  switch (measurements.basis) {
    case Detail::kElements:
      return FromElements(pair, measurements.outcomes[pair_index]);
    case Detail::kChecksums:
      return FromChecksums(target, golden);
    default:
      return FromStatistics(target, golden);
  }
}

// A tensor that few elements carry, such as a scalar, has an error that looks like a change of scale whatever made it.
std::optional<double> GainOf(const Metrics* metrics) {
  if (metrics == nullptr || !(std::pow(metrics->golden_norm / metrics->golden_magnitude, 2) >= kBroadElements))
    return std::nullopt;
  const double ratio = metrics->target_norm / metrics->golden_norm;
  return (ratio * ratio - 1 - std::pow(metrics->RelativeError(), 2)) / 2;
}

double Median(std::vector<double> numbers) {
  if (numbers.empty()) return 0;
  const auto middle = numbers.begin() + static_cast<ptrdiff_t>((numbers.size() - 1) / 2);
  std::ranges::nth_element(numbers, middle);
  return *middle;
}

std::string_view Name(Statistic statistic) {
  constexpr std::string_view kNames[] = {"Max", "Min", "Mean", "Norm"};
  return kNames[statistic];
}

bool IsDevice(const Value& value) {
  const std::string_view type = value.signature->type;
  if (type == "torch.device" || value.slot == "device") return true;
  const std::string_view text = value.scalar.text();
  const std::string_view device = text.substr(0, text.find(':'));
  return device == "cpu" || device == "cuda" || device == "npu" || device == "Ascend" || device == "xpu";
}

bool IsPlacement(const Value& value) {
  return IsDevice(value) || value.signature->type == "torch.dtype" || ParseDType(value.scalar.text());
}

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
