#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "compat/msaccucmp/flags.h"
#include "compat/msaccucmp/metric_columns.h"
#include "read/source.h"

namespace opdiff::msaccucmp {

// A tensor of the golden.
struct GoldenOutput {
  std::string op;  // As the graph spells it; see ascend::FileSpelling.
  int64_t index = 0;
};

// A tensor, or an operator that has none to compare.
struct DumpRow {
  std::vector<std::string> cells;  // Those before the metrics.
  MetricCells metrics;

  std::string index;  // These four repeat their cells.
  std::string op_type;
  std::string ground_truth;
  std::string overflow;
  bool is_output = false;
  std::optional<GoldenOutput> golden;  // What the graph says that the tensor stands for, even if its file is missing.
  std::optional<Metrics> numbers;      // Nothing unless it was measured.
};

struct DumpTable {
  std::vector<std::string> titles;  // Of DumpRow::cells. See TitlesWithMetrics.
  std::vector<DumpRow> rows;
  std::vector<std::string> warnings;
};

// The table of `compare`. Of the flags, the two paths, the output, the algorithms and the modes that write other files
// play no part. A place is {.path = folder}, or one of FindRuns, which joins the folders of subgraphs. Throws Error.
DumpTable CompareDumps(const RunPlace& target, const RunPlace& golden, const CompareFlags& flags,
                       const MetricColumns& columns, WorkerPool& pool, Progress* progress);

}  // namespace opdiff::msaccucmp
