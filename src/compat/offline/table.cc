#include "compat/offline/table.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "compat/msaccucmp/dump_table.h"
#include "compat/msaccucmp/outputs.h"
#include "models/om/onnx_dumps.h"
#include "read/ascend/rules.h"

namespace opdiff::msprobe {
namespace {

using msaccucmp::DumpRow;
using msaccucmp::Metric;

class NodeRows {
 public:
  NodeRows(const MeasuredRuns& runs, const msaccucmp::MetricColumns& columns, WorkerPool& pool, Progress* progress)
      : runs_(runs),
        columns_(columns),
        measurements_(MeasurePairs(runs.target, runs.golden, runs.pairing, columns.options(), pool, progress)) {}

  void Add(size_t index, std::vector<DumpRow>& rows) {
    const Operator& op = runs_.target.ops[index];
    std::string ground_truth;
    for (const std::string_view name : runs_.pairing.counterparts[index]) {
      (ground_truth += ground_truth.empty() ? "" : ",") += name;
    }
    for (const Value& value : op.values) {
      if (!value.IsTensor()) continue;
      DumpRow row{.index = std::to_string(index),
                  .op_type = std::string(op.type == "Input" ? "Data" : op.type),
                  .ground_truth = ground_truth.empty() ? "*" : ground_truth,
                  .is_tensor = true,
                  .is_output = value.role == Role::kOutput};
      if (row.is_output) pairs_[value.id] = runs_.pairing.IndexOf(value);
      // An input is just its producer's output.
      const auto pair = pairs_.find(row.is_output ? value.id : value.producer);
      if (pair == pairs_.end()) continue;
      Fill(value, pair->second, row);
      rows.push_back(std::move(row));
    }
  }

 private:
  void Fill(const Value& value, size_t pair, DumpRow& row) const {
    const Value* golden = runs_.pairing.values[pair].golden;
    const std::string name(runs_.target.OperatorOf(value).name);
    const std::string tensor = Format("{}:{}:{}", name, row.is_output ? "output" : "input", value.slot);
    if (golden != nullptr) {
      row.golden = {std::string(runs_.golden.OperatorOf(*golden).name), ParseCount(golden->slot).value_or(0)};
    }
    if (const auto* metrics = measurements_.Get<Metrics>(pair)) {
      row.numbers = *metrics;
      row.metrics = columns_.Cells({.metrics = *metrics, .scalar = msaccucmp::IsScalar(value.shape())});
    } else if (const auto* unreadable = measurements_.Get<Unreadable>(pair)) {
      row.metrics = columns_.Failed(unreadable->message);
    } else {
      row.metrics =
          columns_.Failed(golden == nullptr ? Format("The golden has no counterpart of {}.", tensor)
                                            : Format("The golden's shape is {}.", ShapeText(golden->shape())));
    }
    const std::string unknown(msaccucmp::kNotComputed);
    row.cells = {row.index,
                 row.op_type,
                 name,
                 std::string(value.signature->dtype_name),
                 unknown,
                 row.ground_truth,
                 golden == nullptr ? unknown : std::string(golden->signature->dtype_name),
                 tensor,
                 msaccucmp::ShapeCell(value.shape())};
  }

  const MeasuredRuns& runs_;
  const msaccucmp::MetricColumns& columns_;
  Measurements measurements_;
  std::map<uint32_t, size_t> pairs_;  // It maps the id of an output to an index in Pairing::values.
};

constexpr std::pair<Metric, double> kUpperLimits[] = {
    {Metric::kDivergence, 0.005}, {Metric::kRootMeanSquareError, 1}, {Metric::kMeanRelativeError, 1}};

// NaN unless the whole cell is a number.
double NumberIn(std::string_view cell) { return ParseReal(cell).value_or(NAN); }

bool IsInserted(const DumpRow& row) { return row.ground_truth == "*"; }

// Constants and inserted operators have nothing to be compared with, and an input is judged where it was made.
bool ShouldHaveNumbers(const DumpRow& row) {
  if (IsInserted(row)) return false;
  return row.is_tensor ? row.is_output && row.golden : ascend::RuleOp{.type = row.op_type}.Computes();
}

bool IsPrecisionError(const DumpRow& row) {
  for (const std::string_view type : {"Data", "TransData", "PartitionCall", "PartitionedCall"}) {
    if (row.op_type == type) return false;
  }
  if (!row.numbers) return ShouldHaveNumbers(row);
  // These two see past what makes a cell NaN: an infinity that both sides have, or a golden of zeros.
  if (row.numbers->nonfinite_mismatches > 0 || row.numbers->distance > kMostDistance * row.numbers->golden_norm) {
    return true;
  }
  const auto value = [&](Metric metric) { return NumberIn(row.metrics.cells[static_cast<size_t>(metric)]); };
  return value(Metric::kCosine) < msaccucmp::kLowCosine ||
         std::ranges::any_of(kUpperLimits, [&](const auto& limit) { return value(limit.first) > limit.second; });
}

// The Index of each group of rows that makes an output of the graph.
std::set<std::string> OutputGroups(const std::vector<DumpRow>& rows, const OnnxGraph& golden) {
  std::set<std::string, std::less<>> nodes;
  std::set<std::pair<std::string_view, int64_t>> tensors;
  for (const OnnxPort& port : golden.outputs) {
    const OnnxNode* node = golden.Producer(port.name);
    if (node == nullptr) continue;
    nodes.insert(node->name);
    tensors.emplace(node->name, std::ranges::find(node->outputs, port.name) - node->outputs.begin());
  }
  std::set<std::string> groups;
  for (const DumpRow& row : rows) {
    const bool by_tensor =
        row.is_output && row.golden && tensors.contains({TwinNames::Unmarked(row.golden->op), row.golden->index});
    if (!IsInserted(row) && (by_tensor || nodes.contains(TwinNames::Unmarked(row.ground_truth))))
      groups.insert(row.index);
  }
  return groups;
}

}  // namespace

msaccucmp::DumpTable TabulateNodes(const MeasuredRuns& runs, const msaccucmp::MetricColumns& columns, WorkerPool& pool,
                                   Progress* progress) {
  msaccucmp::DumpTable table{.titles = {"Index", "OpType", "NPUDump", "DataType", "Address", "GroundTruth", "DataType",
                                        "TensorIndex", "Shape"}};
  NodeRows rows(runs, columns, pool, progress);
  for (size_t index = 0; index < runs.target.ops.size(); ++index) rows.Add(index, table.rows);
  return table;
}

OfflineTable::OfflineTable(msaccucmp::DumpTable table, const msaccucmp::MetricColumns& columns, const OnnxGraph* golden)
    : titles_(msaccucmp::TitlesWithMetrics(table.titles, columns)), first_metric_(table.titles.size()) {
  titles_.insert(titles_.end(), {"IsNpuOps", "IsOutputNode", "IsPrecisionError"});
  const std::set<std::string> outputs = golden != nullptr ? OutputGroups(table.rows, *golden) : std::set<std::string>();
  for (DumpRow& row : table.rows) {
    const bool is_error = IsPrecisionError(row);
    const bool is_output = outputs.contains(row.index);
    ++summary_.rows;
    summary_.compared += row.metrics.compared ? 1 : 0;
    summary_.low += msaccucmp::IsLowCosine(row.metrics.cosine) ? 1 : 0;
    errors_ += is_error ? 1 : 0;
    output_errors_ += is_error && is_output ? 1 : 0;
    std::vector<std::string>& cells = rows_.emplace_back(std::move(row.cells));
    cells.insert(cells.end(), row.metrics.cells.begin(), row.metrics.cells.end());
    cells.push_back(row.metrics.reason);
    for (std::string& cell : cells) cell = TwinNames::UnmarkedText(std::move(cell));
    for (const bool yes : {IsInserted(row), is_output, is_error}) cells.emplace_back(yes ? "YES" : "NO");
  }
}

msaccucmp::TableSummary OfflineTable::WriteCsv(const Path& path) const {
  msaccucmp::ResultCsv file(path, titles_);
  for (const std::vector<std::string>& row : rows_) file.Add(row);
  msaccucmp::TableSummary summary = summary_;
  summary.path = file.Commit().path;
  return summary;
}

void OfflineTable::WriteSheet(std::string name, XlsxFile& workbook, WorkerPool& pool) const {
  std::vector<Column> columns;
  columns.reserve(titles_.size());
  for (const std::string& title : titles_) columns.push_back({title});
  const auto add = [&](size_t column, const std::string& cell, CellRows& out) {
    const double number = column >= first_metric_ ? NumberIn(cell) : NAN;
    const auto count = column == 0 || titles_[column] == "Address" ? ParseCount(cell) : std::nullopt;
    if (cell.empty() || cell == msaccucmp::kNotComputed || cell == "nan") return out.Plain("NAN");
    if (count) return out.Integer(*count);
    std::isfinite(number) ? out.Number(number) : out.Text(cell);
  };
  const auto format = [&](size_t first, size_t end, CellRows& out) {
    for (size_t row = first; row < end; ++row) {
      for (size_t column = 0; column < rows_[row].size(); ++column) add(column, rows_[row][column], out);
      out.EndRow();
    }
  };
  const size_t count = std::min<size_t>(rows_.size(), kMaxSheetRows);
  workbook.Write({std::move(name), columns, count, count, format}, pool);
}

std::string OfflineTable::ErrorLine() const {
  if (errors_ == 0) return "No row has IsPrecisionError.";
  return Format("{} IsPrecisionError, {} of them with IsOutputNode.",
                Counted(errors_, "row") + (errors_ == 1 ? " has" : " have"), Grouped(output_errors_));
}

}  // namespace opdiff::msprobe
