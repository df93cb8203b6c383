#pragma once

#include <string>
#include <vector>

#include "compat/msaccucmp/metric_columns.h"
#include "compat/msaccucmp/outcome.h"
#include "formats/csv.h"

namespace opdiff::msaccucmp {

// A table in msaccucmp's dialect: CRLF, and quotes only where needed. A cell that a spreadsheet would run gets an
// apostrophe. Take the time in its name from a ReservedTimestamp that outlives it.
class ResultCsv {
 public:
  ResultCsv(Path path, const std::vector<std::string>& titles);

  // A row of a table that only lists.
  void Add(const std::vector<std::string>& cells);
  // A row that ends with the metrics and CompareFailReason.
  void Add(std::vector<std::string> cells, const MetricCells& metrics);

  // Without this, no file is left.
  TableSummary Commit();

 private:
  void Write(const std::vector<std::string>& cells);

  CsvFile file_;
  std::string pending_;
  TableSummary summary_;
};

// The titles of a table with metrics: `first`, those of the columns, and CompareFailReason.
std::vector<std::string> TitlesWithMetrics(std::vector<std::string> first, const MetricColumns& columns);

}  // namespace opdiff::msaccucmp
