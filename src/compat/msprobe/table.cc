#include "compat/msprobe/table.h"

#include <algorithm>
#include <deque>
#include <mutex>

#include "base/format.h"
#include "base/text.h"
#include "compat/msprobe/cells.h"
#include "compat/msprobe/consistent.h"
#include "compat/msprobe/rules.h"
#include "formats/sheets/csv.h"
#include "formats/sheets/xlsx.h"

namespace opdiff::msprobe {
namespace {

// Which columns a table has, and what stands in them.
class TableLayout {
 public:
  TableLayout(const MeasuredRuns& runs, const CompareFlags& flags);

  std::span<const Column> columns() const { return columns_; }
  // The text of each of the target's call sites. Empty without the column.
  std::vector<std::string> StackCells() const;
  // `stack` is the token of a stack cell, or empty.
  void WriteRow(const Row& row, std::string_view stack, std::string& scratch, CellRows& out) const;

 private:
  void AddColumns(std::initializer_list<std::string_view> titles, size_t width);
  void WriteMeasures(const Row& row, std::string& scratch, CellRows& out) const;
  void WriteVerdict(const Row& row, std::string& scratch, CellRows& out) const;
  void WriteFiles(const ValuePair& pair, std::string& scratch, CellRows& out) const;

  const MeasuredRuns& runs_;
  Detail basis_;
  Edition edition_;
  bool has_stacks_;
  bool has_messages_;
  std::vector<Column> columns_;
};

constexpr size_t kNumberWidth = 14;
constexpr size_t kPercentWidth = 23;
constexpr size_t kProseWidth = 100;

size_t NameWidth(const Run& run) {
  size_t longest = 0;
  for (const Operator& op : run.ops) longest = std::max(longest, op.name.size());
  return longest + std::string_view(".parameters.weight").size();
}

TableLayout::TableLayout(const MeasuredRuns& runs, const CompareFlags& flags)
    : runs_(runs),
      basis_(runs.measurements.basis),
      edition_(flags.edition),
      has_stacks_(flags.stack_column && runs.target.has_call_sites),
      has_messages_(edition_ == Edition::k26 || basis_ != Detail::kChecksums) {
  const bool oldest = edition_ == Edition::k1;
  AddColumns({"NPU Name"}, NameWidth(runs.target));
  AddColumns({"Bench Name"}, NameWidth(runs.golden));
  AddColumns({"NPU Dtype", "Bench Dtype"}, 18);
  AddColumns({"NPU Tensor Shape", "Bench Tensor Shape"}, 22);
  if (!oldest) AddColumns({"NPU Requires_grad", "Bench Requires_grad"}, 0);
  for (const std::string_view title : MetricTitles(basis_)) {
    if (!oldest || title != "EucDist")
      AddColumns({title}, title.ends_with("RelativeErr") ? kPercentWidth : kNumberWidth);
  }
  if (basis_ != Detail::kChecksums) {
    AddColumns({"NPU max", "NPU min", "NPU mean", "NPU l2norm", "Bench max", "Bench min", "Bench mean", "Bench l2norm"},
               kNumberWidth);
  }
  if (!oldest) AddColumns({"Requires_grad Consistent"}, 0);
  AddColumns({edition_ != Edition::k26 && basis_ == Detail::kElements ? "Accuracy Reached or Not" : "Result"}, 0);
  if (has_messages_) AddColumns({"Err_message"}, kProseWidth);
  if (has_stacks_) AddColumns({"NPU_Stack_Info"}, kProseWidth);
  if (basis_ == Detail::kElements) AddColumns({"Data_name"}, kProseWidth);
}

void TableLayout::AddColumns(std::initializer_list<std::string_view> titles, size_t width) {
  for (const std::string_view title : titles) columns_.push_back({title, width});
}

std::vector<std::string> TableLayout::StackCells() const {
  std::vector<std::string> cells;
  if (!has_stacks_) return cells;
  for (const CallSite& site : runs_.target.call_sites) {
    std::string& list = cells.emplace_back("[");
    for (const Frame& frame : site) {
      if (list.size() > 1) list += ", ";
      AppendPythonString(list, frame.text);
    }
    list += ']';
  }
  return cells;
}

void TableLayout::WriteRow(const Row& row, std::string_view stack, std::string& scratch, CellRows& out) const {
  if (row.fill != Fill::kNone) out.Paint(row.fill);
  out.Text(row.target.Name(runs_.target, edition_, scratch));
  out.Text(row.golden.Name(runs_.golden, edition_, scratch));
  out.Text(row.target.dtype());
  out.Text(row.golden.dtype());
  row.target.WriteShape(scratch, out);
  row.golden.WriteShape(scratch, out);
  if (edition_ != Edition::k1) {
    out.Plain(row.target.RequiresGrad());
    out.Plain(row.golden.RequiresGrad());
  }
  WriteMeasures(row, scratch, out);
  if (edition_ != Edition::k1) out.Plain(row.target.RequiresGrad() == row.golden.RequiresGrad() ? "True" : "False");
  WriteVerdict(row, scratch, out);
  if (has_stacks_) stack.empty() ? out.Plain(edition_ == Edition::k1 ? "None" : kAbsent) : out.Recurring(stack);
  if (basis_ == Detail::kElements) WriteFiles(*row.pair, scratch, out);
  out.EndRow();
}

void TableLayout::WriteMeasures(const Row& row, std::string& scratch, CellRows& out) const {
  if (basis_ == Detail::kChecksums) {
    const bool hidden = edition_ == Edition::k1 && row.pair->Paired() && !row.pair->HasTensor();
    out.Text(hidden ? "None" : row.target.Checksum());
    out.Text(hidden ? "None" : row.golden.Checksum());
    return;
  }
  if (basis_ == Detail::kElements) {
    row.metrics.Write(edition_, out);
  } else {
    for (const StatisticDiff& diff : row.diffs) diff.WriteDiff(edition_, out);
    for (const StatisticDiff& diff : row.diffs) diff.WriteRelativeError(edition_, scratch, out);
  }
  row.target.WriteStatistics(edition_, out);
  row.golden.WriteStatistics(edition_, out);
}

void TableLayout::WriteVerdict(const Row& row, std::string& scratch, CellRows& out) const {
  constexpr std::string_view kResults[] = {"pass", "warning", "error"};
  if (edition_ == Edition::k26) {
    out.Plain(kResults[static_cast<size_t>(row.severity)]);
    out.Text(scratch.assign("[").append(row.messages).append("]"));
  } else {
    out.Plain(row.verdict);
    if (has_messages_) out.Text(row.messages);
  }
}

void TableLayout::WriteFiles(const ValuePair& pair, std::string& scratch, CellRows& out) const {
  const auto file = [](const Value* value) {
    return value == nullptr ? kAbsent : value->file.empty() ? "-1" : value->file;
  };
  if (edition_ == Edition::k1) return out.Text(file(pair.target));
  scratch = "[";
  AppendPythonString(scratch, file(pair.target));
  scratch += ", ";
  AppendPythonString(scratch, file(pair.golden));
  out.Text(scratch += "]");
}

// Rows as lines for the screen, with only their metrics and verdict: "[NAME] Cosine 1.0, EucDist 0.0, Result pass".
class RowLog final : public CellRows {
 public:
  explicit RowLog(std::span<const Column> columns) : columns_(columns) {}

  void Text(std::string_view text) override;
  void Plain(std::string_view text) override { Text(text); }
  void Number(double value) override;
  void Integer(int64_t value) override { Text(std::to_string(value)); }
  void EndRow() override;

  std::string_view lines() const { return lines_; }

 private:
  std::span<const Column> columns_;
  size_t next_column_ = 0;
  std::string name_;
  std::string cells_;
  std::string lines_;
};

bool DescribesOneSide(std::string_view title) {
  return !title.ends_with("MD5") && (title.starts_with("NPU") || title.starts_with("Bench") ||
                                     title.starts_with("Requires_grad") || title == "Data_name");
}

void RowLog::Text(std::string_view text) {
  const std::string_view title = columns_[next_column_++].title;
  if (title == "NPU Name" || (title == "Bench Name" && name_ == kAbsent)) name_ = text;
  if (DescribesOneSide(title) || text.empty() || text == "[]") return;
  cells_.append(cells_.empty() ? "" : ", ").append(title).append(" ").append(text);
}

void RowLog::Number(double value) {
  std::string text;
  AppendFloat(text, value);
  Text(text);
}

void RowLog::EndRow() {
  std::replace(cells_.begin(), cells_.end(), '\n', ' ');
  lines_ += Format("[{}] {}\n", Printable(name_), Printable(cells_));
  cells_.clear();
  next_column_ = 0;
}

constexpr uint64_t kRowsInCsvPart = 1'000'000;
constexpr uint64_t kRowsThatSplitSheets = 1'048'500;
static_assert(kRowsThatSplitSheets <= kMaxSheetRows);

// Lines [first_line, end_line) of the table, which lie in `op_count` operators from `first_op`.
struct Part {
  uint64_t first_line;
  uint64_t end_line;
  size_t first_op;
  size_t op_count;
};

struct Totals {
  TableCounts counts;
  Advisor advisor;

  void Add(const Row& row, uint64_t line) {
    ++counts.rows[static_cast<size_t>(row.severity)];
    counts.paired += row.pair->Paired() ? 1 : 0;
    counts.tensors += row.pair->Either().IsTensor() && row.pair->Either().elements() > 0 ? 1 : 0;
    counts.compared += row.compared ? 1 : 0;
    advisor.Note(row, line);
  }
};

class TableWriter {
 public:
  TableWriter(const MeasuredRuns& runs, const CompareFlags& flags, WorkerPool& pool, const ConsistentCheck* consistent)
      : runs_(runs),
        flags_(flags),
        pool_(pool),
        consistent_(consistent),
        layout_(runs, flags),
        stacks_(layout_.StackCells()) {
    for (const OpPair& op : runs.pairing.ops) first_lines_.push_back(first_lines_.back() + op.value_count);
  }

  const Totals& totals() const { return totals_; }

  std::vector<Path> WriteCsv(const std::string& stem) {
    for (std::string& stack : stacks_) stack = CsvRows::Encode(stack);
    CsvRows header;
    for (const Column& column : layout_.columns()) header.Plain(column.title);
    header.EndRow();
    const std::vector<Part> parts = Split(kRowsInCsvPart);
    // No part appears before all are written, so that a full disk leaves nothing that looks like a whole table.
    std::deque<CsvFile> files;
    for (const Part& part : parts) {
      CsvFile& file =
          files.emplace_back(parts.size() == 1 ? stem + ".csv" : Format("{}_part_{}.csv", stem, files.size() + 1));
      file.Write(header);
      file.WriteAll(part.op_count, pool_, Counting(part));
    }
    std::vector<Path> paths;
    std::vector<OutputFile*> whole;
    for (CsvFile& file : files) {
      whole.push_back(&file.Finish());
      paths.push_back(file.path());
    }
    OutputFile::CommitTogether(whole);
    return paths;
  }

  std::vector<Path> WriteXlsx(const std::string& stem) {
    const Path path = stem + ".xlsx";
    XlsxFile file(path);
    for (std::string& stack : stacks_) stack = file.Share(stack);
    const uint64_t sheets = first_lines_.back() / kRowsThatSplitSheets + 1;
    const std::vector<Part> parts = Split((first_lines_.back() + sheets - 1) / sheets);
    for (size_t i = 0; i < parts.size(); ++i) {
      const Part& part = parts[i];
      file.Write({parts.size() == 1 ? "Sheet1" : Format("part_{}", i), layout_.columns(),
                  part.end_line - part.first_line, part.op_count, Counting(part)},
                 pool_);
    }
    file.Commit();
    return {path};
  }

  void WriteLog(const Log& log) const {
    const Part all = Split(UINT64_MAX).front();
    const auto make = [&](size_t first, size_t end, std::string& lines) {
      RowLog rows(layout_.columns());
      WriteOps(all, first, end, rows);
      lines = rows.lines();
    };
    WriteInPieces<std::string>(all.op_count, pool_, make, log);
  }

 private:
  // There is always one part, if only for the header.
  std::vector<Part> Split(uint64_t lines_in_part) const {
    std::vector<Part> parts;
    uint64_t line = 0;
    do {
      const uint64_t end = line + std::min(lines_in_part, first_lines_.back() - line);
      const auto first_op = std::upper_bound(first_lines_.begin(), first_lines_.end(), line) - 1;
      const auto end_op = std::lower_bound(first_op, first_lines_.end(), end);
      parts.push_back(
          {line, end, static_cast<size_t>(first_op - first_lines_.begin()), static_cast<size_t>(end_op - first_op)});
      line = end;
    } while (line < first_lines_.back());
    return parts;
  }

  void MakeJudgedRows(const OpPair& op, std::vector<Row>& rows) const {
    MakeRows(runs_, op, rows);
    Judge(runs_, op, rows);
    if (flags_.edition == Edition::k26) return;
    JudgeAsOlder(runs_, flags_.edition, rows);
    if (flags_.highlight && runs_.measurements.basis != Detail::kChecksums && !runs_.target.saved_by_hand) {
      Highlight(flags_.edition, rows);
    }
  }

  std::string_view StackOf(const OpPair& op) const {
    if (op.target == nullptr || op.target->call_site >= stacks_.size()) return {};
    return stacks_[op.target->call_site];
  }

  // Thread-safe. An operator that two parts share is judged whole for each.
  Totals WriteOps(const Part& part, size_t first, size_t end, CellRows& out) const {
    Totals totals;
    std::vector<Row> rows;
    std::string scratch;
    for (size_t index = part.first_op + first; index < part.first_op + end; ++index) {
      const OpPair& op = runs_.pairing.ops[index];
      MakeJudgedRows(op, rows);
      for (size_t i = 0; i < rows.size(); ++i) {
        const uint64_t line = first_lines_[index] + i;
        if (line < part.first_line || line >= part.end_line) continue;
        const auto write = [&](CellRows& cells) {
          layout_.WriteRow(rows[i], i == 0 && rows[i].pair->target != nullptr ? StackOf(op) : "", scratch, cells);
        };
        consistent_ != nullptr ? consistent_->WriteRow(*rows[i].pair, layout_.columns(), write, out) : write(out);
        totals.Add(rows[i], line);
      }
    }
    return totals;
  }

  RowFormat Counting(const Part& part) {
    return [this, part](size_t first, size_t end, CellRows& out) {
      const Totals more = WriteOps(part, first, end, out);
      const std::lock_guard lock(totals_mutex_);
      totals_.counts += more.counts;
      totals_.advisor.Merge(more.advisor);
    };
  }

  const MeasuredRuns& runs_;
  const CompareFlags& flags_;
  WorkerPool& pool_;
  const ConsistentCheck* consistent_;
  TableLayout layout_;
  std::vector<std::string> stacks_;       // Each call site has a text, until a file turns it into a token.
  std::vector<uint64_t> first_lines_{0};  // Each operator starts at this line. The last item is the count of lines.
  std::mutex totals_mutex_;
  Totals totals_;
};

// "advisor_rank0_TIME.txt" for "compare_result_rank0_TIME".
std::string AdviceName(std::string stem) {
  constexpr std::string_view kTable = "compare_result";
  const size_t at = stem.find(kTable);
  return (at == std::string::npos ? "advisor_" + stem : stem.replace(at, kTable.size(), "advisor")) + ".txt";
}

}  // namespace

std::span<const std::string_view> MetricTitles(Detail basis) {
  static constexpr std::string_view kChecksums[] = {"NPU MD5", "BENCH MD5"};
  static constexpr std::string_view kElements[] = {
      "Cosine", "EucDist", "MaxAbsErr", "MaxRelativeErr", "One Thousandth Err Ratio", "Five Thousandths Err Ratio"};
  static constexpr std::string_view kStatistics[] = {"Max diff",        "Min diff",       "Mean diff",
                                                     "L2norm diff",     "MaxRelativeErr", "MinRelativeErr",
                                                     "MeanRelativeErr", "NormRelativeErr"};
  if (basis == Detail::kChecksums) return kChecksums;
  if (basis == Detail::kElements) return kElements;
  return kStatistics;
}

TableCounts& TableCounts::operator+=(const TableCounts& other) {
  for (size_t i = 0; i < rows.size(); ++i) rows[i] += other.rows[i];
  paired += other.paired;
  tensors += other.tensors;
  compared += other.compared;
  return *this;
}

TableOutputs WriteOutputs(const MeasuredRuns& runs, const CompareFlags& flags, const Path& folder,
                          const std::string& stem, WorkerPool& pool, const Log& log,
                          const ConsistentCheck* consistent) {
  TableWriter writer(runs, flags, pool, consistent);
  TableOutputs outputs{.parts = flags.xlsx ? writer.WriteXlsx(folder / stem) : writer.WriteCsv(folder / stem)};
  outputs.counts = writer.totals().counts;
  if (flags.advisor) {
    OutputFile file(outputs.advice = folder / AdviceName(stem));
    file.Write(writer.totals().advisor.Text(runs.target, flags.edition));
    file.Commit();
  }
  // Nearly every compare.json asks for the log, and its authors got one only for tensors.
  const bool has_log = flags.edition == Edition::k26 || runs.measurements.basis == Detail::kElements;
  if (flags.tensor_log && has_log && log) writer.WriteLog(log);
  return outputs;
}

}  // namespace opdiff::msprobe
