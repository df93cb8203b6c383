#include "compat/msprobe/columns.h"

#include <algorithm>

namespace opdiff::msprobe {
namespace {

constexpr size_t kNumberWidth = 14;
constexpr size_t kPercentWidth = 23;
constexpr size_t kProseWidth = 100;

size_t NameWidth(const Run& run) {
  size_t longest = 0;
  for (const Operator& op : run.ops) longest = std::max(longest, op.name.size());
  return longest + std::string_view(".parameters.weight").size();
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

}  // namespace opdiff::msprobe
