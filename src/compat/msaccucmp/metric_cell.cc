#include "compat/msaccucmp/metric_cell.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/file.h"
#include "base/format.h"

namespace opdiff::msaccucmp {
namespace {

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Python prints no sign on a NaN.
std::string Fixed(double value, int digits = 6) { return std::isnan(value) ? "nan" : Format("{:.{}f}", value, digits); }

// Metrics' norms leave out the places where either side is not finite. To tell whether a side is all but zero, its
// magnitude makes up for them.
double Size(double norm, double magnitude, uint64_t nonfinite) {
  return nonfinite > 0 ? std::numeric_limits<double>::infinity() : std::max(norm, magnitude);
}
double TargetSize(const Metrics& m) { return Size(m.target_norm, m.target_magnitude, m.target_nonfinite); }
double GoldenSize(const Metrics& m) { return Size(m.golden_norm, m.golden_magnitude, m.golden_nonfinite); }

bool AllFinite(const Metrics& metrics) { return metrics.target_nonfinite + metrics.golden_nonfinite == 0; }

// Nothing if just one side is zero.
std::optional<std::string> CosineText(const Metrics& metrics) {
  const double target = TargetSize(metrics);
  const double golden = GoldenSize(metrics);
  if (target <= kEpsilon && golden <= kEpsilon) return "1.0";
  if (std::min(target, golden) <= kEpsilon * kEpsilon) return std::nullopt;
  return Fixed(AllFinite(metrics) ? metrics.cosine : kNan);
}

Cell Cosine(const MeasuredPair& pair) {
  if (pair.scalar) return {"1.000000", "This tensor is scalar."};
  if (const std::optional<std::string> text = CosineText(pair.metrics)) return {*text};
  const bool target_is_zero = TargetSize(pair.metrics) < GoldenSize(pair.metrics);
  return {std::string(kNotComputed), Format("Cannot compare by Cosine Similarity. All the data is zero in {}.",
                                            AbsolutePath(target_is_zero ? pair.target_file : pair.golden_file))};
}

// A result of the finite differences, unless there are others: then it is infinite or NaN as their sum is.
double Spread(const Metrics& metrics, double value) {
  return AllFinite(metrics) ? value : metrics.extra->absolute_error_sum;
}

double RelativeDistance(const Metrics& metrics) {
  if (GoldenSize(metrics) <= kEpsilon) return 0;
  return metrics.golden_nonfinite > 0 ? kNan : Spread(metrics, metrics.RelativeError());
}

std::string MomentsText(const Moments& moments) {
  const auto text = [](double value) { return Fixed(std::abs(value) < 0.001 ? 0 : value, 3); };
  return Format("({};{})", text(moments.mean), text(moments.deviation));
}

std::string Text(Metric metric, const Metrics& metrics) {
  const ExtraMetrics& extra = *metrics.extra;
  const auto count = static_cast<double>(metrics.elements);
  switch (metric) {
    case Metric::kMaxAbsoluteError:
      return Fixed(Spread(metrics, metrics.max_absolute_error));
    case Metric::kAccumulatedRelativeError:
      return Fixed(extra.ratio_error_sum);
    case Metric::kRelativeEuclideanDistance:
      return Fixed(RelativeDistance(metrics));
    case Metric::kDivergence:
      return Fixed(extra.divergence);
    case Metric::kDeviation:
      return MomentsText(extra.target) + ',' + MomentsText(extra.golden);
    case Metric::kMeanAbsoluteError:
      return Fixed(extra.absolute_error_sum / count);
    case Metric::kRootMeanSquareError:
      return Fixed(Spread(metrics, metrics.distance / std::sqrt(count)));
    case Metric::kMaxRelativeError:
      return Fixed(extra.max_ratio_error);
    default:
      return Fixed(extra.ratio_error_sum / count);
  }
}

}  // namespace

Cell MetricCell(Metric metric, const MeasuredPair& pair) {
  if (metric == Metric::kCosine) return Cosine(pair);
  const bool needs_elements =
      metric == Metric::kMaxAbsoluteError || metric == Metric::kDivergence || metric == Metric::kMaxRelativeError;
  if (needs_elements && pair.metrics.elements == 0) return {std::string(kNotComputed), "This tensor is empty."};
  return {Text(metric, pair.metrics)};
}

std::string JudgedCosine(const Metrics& metrics) { return CosineText(metrics).value_or("0"); }

void AskFor(Metric metric, MeasureOptions& options) {
  if (metric == Metric::kDivergence) {
    options.divergence = true;
  } else if (metric == Metric::kDeviation) {
    options.moments = true;
  } else if (metric != Metric::kCosine) {
    options.error_sums = true;
  }
}

}  // namespace opdiff::msaccucmp
