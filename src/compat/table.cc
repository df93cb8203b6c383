#include "compat/table.h"

#include <mutex>

#include "compat/rules.h"

namespace opdiff::msprobe {
namespace {

std::string StackCell(const CallSite& site) {
  std::string list = "[";
  for (const Frame& frame : site) {
    if (list.size() > 1) list += ", ";
    AppendPythonString(list, frame.text);
  }
  return CsvRows::Encode(list + "]");
}

class TableFormat {
 public:
  explicit TableFormat(const MeasuredRuns& runs) : runs_(runs), basis_(runs.measurements.basis) {
    for (const CallSite& site : runs.target.call_sites) stack_cells_.push_back(StackCell(site));
  }

  void WriteHeader(CsvRows& out) const {
    out.Plain("NPU Name,Bench Name,NPU Dtype,Bench Dtype,NPU Tensor Shape,Bench Tensor Shape");
    out.Plain("NPU Requires_grad,Bench Requires_grad");
    if (basis_ == Detail::kChecksums) {
      out.Plain("NPU MD5,BENCH MD5");
    } else {
      out.Plain(basis_ == Detail::kElements
                    ? "Cosine,EucDist,MaxAbsErr,MaxRelativeErr,One Thousandth Err Ratio,Five Thousandths Err Ratio"
                    : "Max diff,Min diff,Mean diff,L2norm diff,"
                      "MaxRelativeErr,MinRelativeErr,MeanRelativeErr,NormRelativeErr");
      out.Plain("NPU max,NPU min,NPU mean,NPU l2norm,Bench max,Bench min,Bench mean,Bench l2norm");
    }
    out.Plain("Requires_grad Consistent,Result,Err_message");
    if (runs_.target.has_call_sites) out.Plain("NPU_Stack_Info");
    if (basis_ == Detail::kElements) out.Plain("Data_name");
    out.EndRow();
  }

  // `call_site` is kNoIndex on all but an operator's first row.
  void WriteRow(const Row& row, uint32_t call_site, std::string& scratch, CsvRows& out) const {
    constexpr std::string_view kResults[] = {"pass", "warning", "error"};
    row.target.WriteName(runs_.target, scratch, out);
    row.golden.WriteName(runs_.golden, scratch, out);
    out.Text(row.target.dtype());
    out.Text(row.golden.dtype());
    row.target.WriteShape(scratch, out);
    row.golden.WriteShape(scratch, out);
    out.Plain(row.target.RequiresGrad());
    out.Plain(row.golden.RequiresGrad());
    WriteMeasures(row, out);
    out.Plain(row.target.RequiresGrad() == row.golden.RequiresGrad() ? "True" : "False");
    out.Plain(kResults[static_cast<size_t>(row.severity)]);
    out.Text(scratch.assign("[").append(row.messages).append("]"));
    if (runs_.target.has_call_sites) out.Plain(call_site == kNoIndex ? kAbsent : stack_cells_[call_site]);
    if (basis_ == Detail::kElements) WriteFiles(*row.pair, scratch, out);
    out.EndRow();
  }

 private:
  void WriteMeasures(const Row& row, CsvRows& out) const {
    if (basis_ == Detail::kChecksums) {
      out.Text(row.target.Checksum());
      out.Text(row.golden.Checksum());
      return;
    }
    if (basis_ == Detail::kElements) {
      row.metrics.Write(out);
    } else {
      for (const StatisticDiff& diff : row.diffs) diff.WriteDiff(out);
      for (const StatisticDiff& diff : row.diffs) diff.WriteRelativeError(out);
    }
    row.target.WriteStatistics(out);
    row.golden.WriteStatistics(out);
  }

  static void WriteFiles(const ValuePair& pair, std::string& scratch, CsvRows& out) {
    const auto file = [](const Value* value) {
      return value == nullptr ? kAbsent : value->file.empty() ? "-1" : value->file;
    };
    scratch = "[";
    AppendPythonString(scratch, file(pair.target));
    scratch += ", ";
    AppendPythonString(scratch, file(pair.golden));
    out.Text(scratch += "]");
  }

  const MeasuredRuns& runs_;
  Detail basis_;
  std::vector<std::string> stack_cells_;
};

void Count(const Row& row, TableCounts& counts) {
  ++counts.rows[static_cast<size_t>(row.severity)];
  counts.paired += row.pair->Whole() ? 1 : 0;
  counts.tensors += row.pair->Either().IsTensor() && row.pair->Either().elements() > 0 ? 1 : 0;
  counts.compared += row.compared ? 1 : 0;
}

}  // namespace

TableCounts& TableCounts::operator+=(const TableCounts& other) {
  for (size_t i = 0; i < rows.size(); ++i) rows[i] += other.rows[i];
  paired += other.paired;
  tensors += other.tensors;
  compared += other.compared;
  return *this;
}

TableCounts WriteTable(const MeasuredRuns& runs, const Path& path, WorkerPool& pool) {
  const TableFormat format(runs);
  CsvFile file(path);
  CsvRows header;
  format.WriteHeader(header);
  file.Write(header);

  TableCounts total;
  std::mutex total_mutex;
  file.WriteAll(runs.pairing.ops.size(), pool, [&](size_t first, size_t end, CsvRows& out) {
    TableCounts counts;
    std::vector<Row> rows;
    std::string scratch;
    for (const OpPair& op : std::span(runs.pairing.ops).subspan(first, end - first)) {
      MakeRows(runs, op, rows);
      Judge(runs, op, rows);
      for (const Row& row : rows) {
        const bool shows_stack = &row == rows.data() && row.pair->target != nullptr;
        format.WriteRow(row, shows_stack ? op.target->call_site : kNoIndex, scratch, out);
        Count(row, counts);
      }
    }
    const std::lock_guard lock(total_mutex);
    total += counts;
  });
  file.Commit();
  return total;
}

}  // namespace opdiff::msprobe
