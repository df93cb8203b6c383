#include "compat/msprobe/table.h"

#include <algorithm>
#include <deque>
#include <mutex>

#include "base/format.h"
#include "compat/msprobe/advisor.h"
#include "compat/msprobe/columns.h"
#include "compat/msprobe/highlight.h"
#include "compat/msprobe/older_rules.h"
#include "compat/msprobe/row_log.h"
#include "compat/msprobe/rules.h"
#include "formats/csv.h"

namespace opdiff::msprobe {
namespace {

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
  TableWriter(const MeasuredRuns& runs, const CompareFlags& flags, WorkerPool& pool)
      : runs_(runs), flags_(flags), pool_(pool), layout_(runs, flags), stacks_(layout_.StackCells()) {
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
        layout_.WriteRow(rows[i], i == 0 && rows[i].pair->target != nullptr ? StackOf(op) : "", scratch, out);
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
  TableLayout layout_;
  std::vector<std::string> stacks_;       // By call site: texts, until a file turns them into its tokens.
  std::vector<uint64_t> first_lines_{0};  // Of each operator, and then the count of all.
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

TableCounts& TableCounts::operator+=(const TableCounts& other) {
  for (size_t i = 0; i < rows.size(); ++i) rows[i] += other.rows[i];
  paired += other.paired;
  tensors += other.tensors;
  compared += other.compared;
  return *this;
}

TableOutputs WriteOutputs(const MeasuredRuns& runs, const CompareFlags& flags, const Path& folder,
                          const std::string& stem, WorkerPool& pool, const Log& log) {
  TableWriter writer(runs, flags, pool);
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
