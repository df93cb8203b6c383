#include "compat/msaccucmp/metric_columns.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "compat/msaccucmp/custom_algorithms.h"
#include "compat/msaccucmp/metric_cell.h"
#include "diagnose/rounding.h"

namespace opdiff::msaccucmp {
namespace {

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
    : algorithms_(std::move(algorithms)), options_{.max_elements = max_elements == 0 ? UINT64_MAX : max_elements} {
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
