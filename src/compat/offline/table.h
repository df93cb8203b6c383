#pragma once

#include <string>
#include <vector>

#include "compat/msaccucmp/dump_table.h"
#include "compat/msaccucmp/outputs.h"
#include "diagnose/measurements.h"
#include "formats/onnx/model.h"
#include "formats/sheets/xlsx.h"

namespace opdiff::msprobe {

// The table of an ONNX target, in the columns of an .om's: a row for each input and output of each node. Weights have
// none.
msaccucmp::DumpTable TabulateNodes(const MeasuredRuns& runs, const msaccucmp::MetricColumns& columns, WorkerPool& pool,
                                   Progress* progress);

// The relative distance beyond which a row, or a model's output, is in error.
inline constexpr double kMostDistance = 0.05;

// msaccucmp's table, followed by IsNpuOps, IsOutputNode and IsPrecisionError.
class OfflineTable {
 public:
  // `columns` are the ten built-in ones. `golden` is null for an .om.
  OfflineTable(msaccucmp::DumpTable table, const msaccucmp::MetricColumns& columns, const OnnxGraph* golden);

  msaccucmp::TableSummary WriteCsv(const Path& path) const;
  void WriteSheet(std::string name, XlsxFile& workbook, WorkerPool& pool) const;

  // Counts the rows that have IsPrecisionError, as a sentence.
  std::string ErrorLine() const;

 private:
  std::vector<std::string> titles_;
  size_t first_metric_;
  std::vector<std::vector<std::string>> rows_;
  msaccucmp::TableSummary summary_;
  uint64_t errors_ = 0;
  uint64_t output_errors_ = 0;
};

}  // namespace opdiff::msprobe
