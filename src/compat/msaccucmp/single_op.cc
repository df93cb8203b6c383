#include "compat/msaccucmp/single_op.h"

#include <algorithm>

#include "base/fail.h"
#include "base/output_file.h"
#include "base/text.h"
#include "compat/msaccucmp/dump_cells.h"
#include "compat/msaccucmp/element_table.h"
#include "compat/msaccucmp/file_names.h"
#include "compat/msaccucmp/metric_columns.h"
#include "formats/npy_writer.h"
#include "tensor/views.h"

namespace opdiff::msaccucmp {
namespace {

// Returns the operator's place in the run.
uint32_t FindInGraph(const ascend::DumpRuns& runs, RowPlan& row) {
  const ascend::Rules& rules = *runs.rules;
  const auto op = std::ranges::find(rules.ops, row.op_name, &ascend::RuleOp::name);
  if (op == rules.ops.end()) Fail("{}: has no operator '{}'; check -op, which -map lists", rules.file, row.op_name);
  const ascend::Group& group = rules.groups[op->group];
  if (op->between_quantizers || (group.ops.size() > 1 && op->IsInner())) {
    Fail("{}: '{}' {}, so the golden has nothing like its result; choose an operator after it", rules.file, op->name,
         op->between_quantizers ? "works on quantized numbers" : "is an inner part of a split operator");
  }
  row.rule = &*op;
  row.names = std::make_shared<RowNames>(NamesOf(rules, group));
  return runs.op_places[op - rules.ops.begin()];
}

RowPlan FindTensor(const PairedDumps& dumps, const SingleOp& choice) {
  const ascend::DumpRuns& runs = dumps.runs;
  RowPlan row{.op_name = choice.name, .names = std::make_shared<RowNames>(RowNames{choice.name, choice.name})};
  const uint32_t in_graph = runs.rules ? FindInGraph(runs, row) : kNoIndex;
  const ascend::Record* record = runs.target_dumps->Find(choice.name);
  if (record == nullptr) Fail("{}: has no dump of '{}'; check -op", runs.target.origin, choice.name);
  if (!record->problem.empty()) throw Error(record->problem);
  const Operator& op = runs.target.ops[runs.rules ? in_graph : runs.target_dumps->IndexOf(*record)];
  const std::vector<const Value*> values = DumpedValues(runs, op, !choice.tensor.input);
  const std::string_view noun = choice.tensor.input ? "input" : "output";
  const auto found = std::ranges::find(values, std::to_string(choice.tensor.index), &Value::slot);
  if (found == values.end()) {
    Fail("{}: holds {}, so there is no {} {}; check -{}", record->file, Counted(values.size(), noun), noun,
         choice.tensor.index, noun[0]);
  }
  row.value = *found;
  if (!runs.rules) row.reason = ShapeMismatch(dumps, row);
  if (const std::string reason = ReasonNotToMeasure(dumps, row); !reason.empty()) throw Error(reason);
  return row;
}

// Both sides in one shape, with channels first. Weights keep the golden's order.
ElementPair Arrange(const PairedDumps& dumps, const RowPlan& row) {
  const ascend::ValueSource& source = dumps.runs.sources[row.value->id];
  const Value& golden = *dumps.pairing.values[dumps.pairing.IndexOf(*row.value)].golden;
  const Shape& shape = row.value->shape();
  ElementPair pair{dumps.runs.target.open(*row.value), Reshaped(dumps.runs.golden.open(golden), shape)};
  const Layout stored = source.item->tensor.layout;
  const bool has_depth = shape.size() == 5 && (stored == Layout::kNdc1hwc0 || LayoutName(stored).size() == 5);
  Layout order = has_depth ? Layout::kNcdhw : Layout::kNchw;
  if (shape.size() >= 4 && LayoutName(source.axes).size() == shape.size()) {
    if (stored == Layout::kFractalZ) order = source.axes;
    for (TensorPtr* tensor : {&pair.target, &pair.golden}) {
      *tensor = ConvertLayout(*tensor, {.from = source.axes, .to = order}, source.item->tensor.name);
    }
  }
  for (const char axis : LayoutName(order)) pair.axes.append(pair.axes.empty() ? "" : " ").append(1, axis);
  if (shape.empty()) pair.axes = "ID";
  return pair;
}

std::string StemOf(const SingleOp& choice) {
  return Format("{}_{}_{}", choice.name, choice.tensor.input ? "input" : "output", choice.tensor.index);
}

std::string Summary(const RowPlan& row, const ElementPair& pair, const ErrorRanges& ranges) {
  RowNames names = *row.names;
  for (std::string* text : {&names.target, &names.golden}) std::ranges::replace(*text, ',', ' ');
  return Format(
      "TotalCount:{}\nNPUDump:{}\nGroundTruth:{}\nFormat:{}\nMinAbsoluteError:{:.6f}\nMaxAbsoluteError:{:.6f}\n"
      "MinRelativeError:{:.6f}\nMaxRelativeError:{:.6f}\n",
      pair.target->elements(), names.target, names.golden, pair.axes, ranges.min_absolute, ranges.max_absolute,
      ranges.min_relative, ranges.max_relative);
}

}  // namespace

void WriteSingleOp(const PairedDumps& dumps, const CompareFlags& flags, WorkerPool& pool, Outcome& outcome) {
  const RowPlan row = FindTensor(dumps, *flags.single_op);
  const ElementPair pair = Arrange(dumps, row);
  FileNames names(flags.output);
  const auto path_of = [&, stem = StemOf(*flags.single_op)](std::string_view ending) {
    return outcome.files.emplace_back(names.PathOf(stem + std::string(ending)));
  };
  const Path summary_path = path_of("_summary.txt");
  WriteNpy(*pair.target, path_of(".npy"));
  const ErrorRanges ranges = WriteElementTables(pair, *flags.single_op, path_of);
  OutputFile summary(summary_path);
  summary.Write(Summary(row, pair, ranges));
  summary.Commit();
  if (names.shortened())
    names.WriteTable(outcome.files.emplace_back(flags.output / "simple_op_mapping.csv").filename());
  outcome.lines.push_back(Format("{}: {}, largest absolute error {:.6f}", row.TensorIndex(),
                                 Counted(pair.target->elements(), "element"), ranges.max_absolute));
  if (ranges.nonfinite > 0) {
    outcome.warnings.push_back(
        Format("{}: the error of {} is not finite, and counts as 0 in the summary and the ranking", row.TensorIndex(),
               Counted(ranges.nonfinite, "element")));
  }
  if (flags.overflow_detection) {
    const ascend::DumpTensor& stored = dumps.runs.sources[row.value->id].item->tensor;
    outcome.lines.push_back(Format("OverFlow: {}", OverflowCell(*stored.Open(), pool)));
  }
}

}  // namespace opdiff::msaccucmp
