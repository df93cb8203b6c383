#include "compat/offline/onnx_rows.h"

#include <map>

#include "base/format.h"
#include "base/text.h"
#include "compat/msaccucmp/dump_cells.h"

namespace opdiff::msprobe {
namespace {

using msaccucmp::DumpRow;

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
  std::map<uint32_t, size_t> pairs_;  // Into Pairing::values, by the id of an output.
};

}  // namespace

msaccucmp::DumpTable TabulateNodes(const MeasuredRuns& runs, const msaccucmp::MetricColumns& columns, WorkerPool& pool,
                                   Progress* progress) {
  msaccucmp::DumpTable table{.titles = {"Index", "OpType", "NPUDump", "DataType", "Address", "GroundTruth", "DataType",
                                        "TensorIndex", "Shape"}};
  NodeRows rows(runs, columns, pool, progress);
  for (size_t index = 0; index < runs.target.ops.size(); ++index) rows.Add(index, table.rows);
  return table;
}

}  // namespace opdiff::msprobe
