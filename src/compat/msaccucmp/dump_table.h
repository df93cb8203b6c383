#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "compat/msaccucmp/dump_rows.h"
#include "compat/msaccucmp/flags.h"
#include "compat/msaccucmp/metric_columns.h"
#include "compat/msaccucmp/outputs.h"
#include "read/source.h"

namespace opdiff::msaccucmp {

// How msaccucmp spells what it says of a dumped tensor.

// "(2, 6)" and "[2,6]".
std::string TupleText(const Shape& shape);
std::string ShapeCell(const Shape& shape);

// With a graph, it is the type after decoding.
std::string DataTypeCell(const ascend::DumpTensor& tensor, bool with_graph);

// The shape in which msaccucmp would have compared the row's tensor. The elements are the same in any case.
Shape ComparedShape(const PairedDumps& dumps, const RowPlan& row);

// Device against device, without a graph: the reason if the two tensors are stored in shapes that do not agree.
std::string ShapeMismatch(const PairedDumps& dumps, const RowPlan& row);

// Why the row's tensor cannot be measured; empty if it can.
std::string ReasonNotToMeasure(const PairedDumps& dumps, const RowPlan& row);

// A tensor of the golden.
struct GoldenOutput {
  std::string op;  // As the graph spells it; see ascend::FileSpelling.
  int64_t index = 0;
};

// A tensor, or an operator that has none to compare.
struct DumpRow {
  std::vector<std::string> cells;  // These cells stand before the metrics.
  MetricCells metrics;

  std::string index;  // These four repeat their cells.
  std::string op_type;
  std::string ground_truth;
  std::string overflow;
  bool is_tensor = false;
  bool is_output = false;
  std::optional<GoldenOutput> golden;  // What the graph says that the tensor stands for, even if its file is missing.
  std::optional<Metrics> numbers;      // Nothing unless it was measured.
};

struct DumpTable {
  std::vector<std::string> titles;  // They head DumpRow::cells, and TitlesWithMetrics adds the rest.
  std::vector<DumpRow> rows;
  std::vector<std::string> warnings;
};

// The table of `compare`. Of the flags, the two paths, the output, the algorithms and the modes that write other files
// play no part. A place is {.path = folder}, or one of FindRuns, which joins the folders of subgraphs. Throws Error.
DumpTable CompareDumps(const RunPlace& target, const RunPlace& golden, const CompareFlags& flags,
                       const MetricColumns& columns, WorkerPool& pool, Progress* progress);

// -op: writes one tensor's elements beside the golden's, and the worst of them. Throws Error.
void WriteSingleOp(const PairedDumps& dumps, const CompareFlags& flags, WorkerPool& pool, Outcome& outcome);

}  // namespace opdiff::msaccucmp
