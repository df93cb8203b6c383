#pragma once

#include <string>
#include <string_view>

#include "compat/msaccucmp/metric_columns.h"

namespace opdiff::msaccucmp {

struct Cell {
  std::string text;
  std::string reason;
};

// Every metric but the cosine needs Metrics::extra, with the part that AskFor sets.
Cell MetricCell(Metric metric, const MeasuredPair& pair);
void AskFor(Metric metric, MeasureOptions& options);

// See MetricCells::cosine.
std::string JudgedCosine(const Metrics& metrics);

}  // namespace opdiff::msaccucmp
