#include "compat/msaccucmp/metric_columns.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/file.h"
#include "base/format.h"
#include "base/text.h"
#include "compat/msaccucmp/user_scripts.h"
#include "diagnose/difference.h"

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

// Every metric but the cosine needs Metrics::extra, with the part that AskFor sets.
Cell MetricCell(Metric metric, const MeasuredPair& pair) {
  if (metric == Metric::kCosine) return Cosine(pair);
  const bool needs_elements =
      metric == Metric::kMaxAbsoluteError || metric == Metric::kDivergence || metric == Metric::kMaxRelativeError;
  if (needs_elements && pair.metrics.elements == 0) return {std::string(kNotComputed), "This tensor is empty."};
  return {Text(metric, pair.metrics)};
}

// See MetricCells::cosine.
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

Cell BuiltInCell(const Algorithm& algorithm, const MeasuredPair& pair) {
  if (!pair.only_cosine || algorithm.metric == Metric::kCosine) return MetricCell(*algorithm.metric, pair);
  return {std::string(kNotComputed), Format("Algorithm {} does not support Boolean types.", algorithm.title)};
}

}  // namespace

bool IsScalar(const Shape& shape) {
  return std::ranges::all_of(shape, [](int64_t size) { return size == 1; });
}

bool IsLowCosine(std::string_view cell) { return cell == "nan" || ParseReal(cell).value_or(1) < kLowCosine; }

MetricColumns::MetricColumns(std::vector<Algorithm> algorithms, uint64_t max_elements)
    : algorithms_(std::move(algorithms)),
      options_{.ratios = false, .max_elements = max_elements == 0 ? UINT64_MAX : max_elements} {
  for (const Algorithm& algorithm : algorithms_) {
    if (algorithm.metric) {
      AskFor(*algorithm.metric, options_);
    } else if (!custom_) {
      custom_ = std::make_unique<CustomAlgorithms>(algorithms_);
    }
  }
}

MetricColumns::~MetricColumns() = default;

std::vector<std::string> MetricColumns::Titles() const {
  std::vector<std::string> titles;
  titles.reserve(algorithms_.size());
  for (const Algorithm& algorithm : algorithms_) titles.push_back(algorithm.title);
  return titles;
}

MetricCells MetricColumns::Cells(const MeasuredPair& pair) const {
  MetricCells row{.cosine = JudgedCosine(pair.metrics), .compared = true};
  const std::vector<Cell> custom = custom_ ? custom_->Run(pair) : std::vector<Cell>();
  auto next_custom = custom.begin();
  std::string last_reason;
  for (const Algorithm& algorithm : algorithms_) {
    Cell cell = algorithm.metric ? BuiltInCell(algorithm, pair) : *next_custom++;
    row.cells.push_back(std::move(cell.text));
    if (cell.reason.empty() || cell.reason == last_reason) continue;
    (row.reason += row.reason.empty() ? "" : ",") += cell.reason;
    last_reason = std::move(cell.reason);
  }
  return row;
}

MetricCells MetricColumns::Failed(std::string reason) const {
  const std::string unknown(kNotComputed);
  return {std::vector(algorithms_.size(), unknown), std::move(reason), unknown};
}

std::string_view OverflowCell(const Tensor& stored, WorkerPool& pool) {
  if (stored.dtype() != DType::kFloat16) return kNotComputed;
  const Metrics metrics = Measure(stored, stored, {}, pool);
  return metrics.target_nonfinite > 0 || metrics.target_magnitude >= kLargestFloat16 ? "YES" : "NO";
}

}  // namespace opdiff::msaccucmp
