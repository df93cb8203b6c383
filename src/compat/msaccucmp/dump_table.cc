#include "compat/msaccucmp/dump_table.h"

#include <algorithm>
#include <unordered_map>

#include "base/format.h"
#include "compat/msaccucmp/metric_columns.h"
#include "diagnose/measurements.h"

namespace opdiff::msaccucmp {
namespace {

using ascend::DumpKind;
using ascend::DumpTensor;
using ascend::ValueSource;

Layout GoldenLayout(const PairedDumps& dumps, const ValueSource& source) {
  if (dumps.runs.golden_dumps->is_device()) return source.golden_item->tensor.layout;
  return ParseLayout(source.origin.layout).value_or(source.item->tensor.layout);
}

bool IsFlattened(const DumpTensor& tensor, Layout golden) {
  return IsScalar(tensor.shape) ||
         (golden == Layout::kNd && !IsFractalNz(tensor.layout) && tensor.layout != Layout::kNdc1hwc0);
}

bool HasChannelTiles(const DumpTensor& tensor) { return tensor.layout == Layout::kNc1hwc0 && tensor.shape.size() == 5; }

// Returns the logical shape of an NC1HWC0 tensor that has so many channels.
Shape WithChannels(const Shape& stored, int64_t channels, Layout order) {
  if (order == Layout::kNhwc) return {stored[0], stored[2], stored[3], channels};
  if (order == Layout::kHwcn) return {stored[2], stored[3], channels, stored[0]};
  return {stored[0], channels, stored[2], stored[3]};
}

std::string DifferentShapes(const RowPlan& row, const Shape& target, const Shape& golden) {
  return Format(
      "[{}] Due to the different shapes on the left and right,the left dump data{} can not be compared to the right "
      "dump data{}. Please check the batch of the dump data or the shape may be changed due to optimization.",
      row.op_name, TupleText(target), TupleText(golden));
}

std::string InvalidMatrix(const RowPlan& row, const ValueSource& source, const Shape& golden) {
  const DumpTensor& tensor = source.item->tensor;
  const Shape& wanted = !tensor.original_shape.empty() ? tensor.original_shape
                        : !source.origin.shape.empty() ? source.origin.shape
                                                       : golden;
  const auto tiles = tensor.shape.end() - 4;
  Shape fitting(tensor.shape.begin(), tiles);
  const bool leading_fit =
      wanted.size() != fitting.size() + 2 || std::equal(fitting.begin(), fitting.end(), wanted.begin());
  fitting.insert(fitting.end(), {tiles[1] * tiles[2], tiles[0] * tiles[3]});
  return Format("[{}] The target shape {} is invalid{} recommended shape is {}.", row.op_name, TupleText(wanted),
                leading_fit ? ". The" : ", the", TupleText(fitting));
}

std::string NoGolden(const PairedDumps& dumps, const RowPlan& row, const ValueSource& source) {
  const ascend::Record* record = dumps.runs.golden_dumps->FindInAnyBatch(source.origin.op);
  if (record != nullptr && !record->problem.empty()) return record->problem;
  if (row.rule != nullptr && row.value->role != Role::kOutput) {
    if (source.item->index >= std::ssize(row.rule->inputs)) {
      return Format("[{}] There is no input {} in the fusion rule file.", row.op_name, source.item->index);
    }
    const ascend::Edge& edge = row.rule->inputs[source.item->index];
    if (edge.op == kNoIndex) return Format("There is no \"{}\" in the fusion rule file.", edge.producer);
  }
  return Format("[{}] There is no the ground truth dump file for {}.", row.op_name, row.TensorIndex());
}

class TableMaker {
 public:
  TableMaker(PairedDumps dumps, const CompareFlags& flags, const MetricColumns& columns, WorkerPool& pool)
      : dumps_(std::move(dumps)),
        runs_(dumps_.runs),
        columns_(columns),
        pool_(pool),
        plans_(runs_.rules ? PlanRowsByGraph(dumps_, flags, false) : PlanRowsByName(dumps_)),
        sequence_(ChoosesOps(flags)),
        overflow_(flags.overflow_detection && runs_.target_dumps->kind() != DumpKind::kNumpy) {
    if (flags.overflow_detection && !overflow_) {
      dumps_.warnings.push_back(
          Format("{}: holds .npy files, in which overflow is not looked for", runs_.target.origin));
    }
  }

  DumpTable Make(Progress* progress) && {
    Measure(progress);
    DumpTable table{.titles = Cells({"Index", "OpSequence", "OpType", "NPUDump", "DataType", "Address", "GroundTruth",
                                     "DataType", "Address", "TensorIndex", "Shape", "OverFlow"}),
                    .rows = std::vector<DumpRow>(plans_.size())};
    pool_.ForEachReading(plans_.size(), [&](size_t i) { table.rows[i] = MakeRow(plans_[i]); });
    if (runs_.rules && !runs_.golden_dumps->is_device()) FillSlicedInputs(table.rows);
    table.warnings = std::move(dumps_.warnings);
    return table;
  }

 private:
  // Every column that a table may have before its metrics.
  struct AllCells {
    std::string index, sequence, op_type, target, target_dtype, target_address, golden, golden_dtype, golden_address,
        tensor_index, shape, overflow;
  };

  std::vector<std::string> Cells(AllCells all) const {
    std::vector<std::string> cells;
    for (const auto& [cell, shown] : {std::pair(&all.index, true),
                                      {&all.sequence, sequence_},
                                      {&all.op_type, true},
                                      {&all.target, true},
                                      {&all.target_dtype, true},
                                      {&all.target_address, runs_.target_dumps->kind() != DumpKind::kNumpy},
                                      {&all.golden, true},
                                      {&all.golden_dtype, true},
                                      {&all.golden_address, runs_.golden_dumps->kind() != DumpKind::kNumpy},
                                      {&all.tensor_index, true},
                                      {&all.shape, true},
                                      {&all.overflow, overflow_}}) {
      if (shown) cells.push_back(cell->empty() ? std::string(kNotComputed) : std::move(*cell));
    }
    return cells;
  }

  // Only what has a row is read.
  void Measure(Progress* progress) {
    Pairing wanted = dumps_.pairing;
    for (ValuePair& pair : wanted.values) pair.target = nullptr;
    for (RowPlan& plan : plans_) {
      if (plan.value == nullptr) continue;
      plan.reason = ReasonNotToMeasure(dumps_, plan);
      if (plan.reason.empty()) wanted.values[dumps_.pairing.IndexOf(*plan.value)].target = plan.value;
    }
    measurements_ = MeasurePairs(runs_.target, runs_.golden, wanted, columns_.options(), pool_, progress);
  }

  static std::string AddressCell(const ascend::Item& item) {
    return item.nano && item.tensor.address == 0 ? "" : std::to_string(item.tensor.address);
  }

  std::string Overflow(const ascend::DumpTensor& tensor) const {
    if (!overflow_ || tensor.dtype != DType::kFloat16) return "";
    try {
      return std::string(OverflowCell(*tensor.Open(), pool_));
    } catch (const Error&) {
      return "";  // The row's reason has the cause.
    }
  }

  void FillMeasured(const RowPlan& plan, const Metrics& metrics, AllCells& cells, DumpRow& row) const {
    const ascend::ValueSource& source = runs_.sources[plan.value->id];
    const Value& golden = dumps_.GoldenOf(*plan.value);
    const bool with_graph = plan.rule != nullptr;
    const Shape shape = ComparedShape(dumps_, plan);
    cells.target_dtype = DataTypeCell(source.item->tensor, with_graph);
    cells.golden_dtype = DataTypeCell(source.golden_item->tensor, with_graph);
    cells.shape = ShapeCell(shape);
    const std::string target_file = AbsolutePath(source.item->file);
    const std::string golden_file = AbsolutePath(source.golden_item->file);
    row.numbers = metrics;
    row.metrics = columns_.Cells(
        {.metrics = metrics,
         .scalar = IsScalar(shape),
         .only_cosine = with_graph && plan.value->dtype() == DType::kBool && golden.dtype() == DType::kBool,
         .target_file = target_file,
         .golden_file = golden_file,
         .open = [&] { return std::pair(runs_.target.open(*plan.value), runs_.golden.open(golden)); }});
  }

  void FillTensor(const RowPlan& plan, AllCells& cells, DumpRow& row) const {
    const ascend::ValueSource& source = runs_.sources[plan.value->id];
    cells.target_address = AddressCell(*source.item);
    if (plan.rule == nullptr) cells.golden_address = AddressCell(*source.golden_item);
    cells.tensor_index = plan.TensorIndex();
    cells.shape = ShapeCell(source.item->tensor.shape);
    cells.overflow = Overflow(source.item->tensor);
    row.is_tensor = true;
    row.is_output = plan.value->role == Role::kOutput;
    if (plan.rule != nullptr && !source.origin.op.empty()) row.golden = {source.origin.op, source.origin.index};
    const size_t pair = dumps_.pairing.IndexOf(*plan.value);
    if (const auto* metrics = measurements_.Get<Metrics>(pair)) return FillMeasured(plan, *metrics, cells, row);
    const auto* unreadable = measurements_.Get<Unreadable>(pair);
    row.metrics = columns_.Failed(unreadable != nullptr ? unreadable->message : plan.reason);
  }

  DumpRow MakeRow(const RowPlan& plan) const {
    DumpRow row{.index = std::to_string(plan.index), .op_type = plan.op_type, .ground_truth = plan.names->golden};
    AllCells cells{.index = row.index,
                   .sequence = plan.rule != nullptr ? std::to_string(plan.rule->id) : "",
                   .op_type = plan.op_type,
                   .target = plan.names->target,
                   .golden = plan.names->golden};
    if (plan.value != nullptr) {
      FillTensor(plan, cells, row);
    } else {
      row.metrics = columns_.Failed(plan.reason);
    }
    row.overflow = cells.overflow.empty() ? kNotComputed : cells.overflow;
    row.cells = Cells(std::move(cells));
    return row;
  }

  // Only a slice of such an input was dumped. If its producer ran in slices too, that one's row stands in.
  void FillSlicedInputs(std::vector<DumpRow>& rows) const {
    std::unordered_map<uint32_t, const DumpRow*> outputs;
    for (size_t i = 0; i < rows.size(); ++i) {
      if (rows[i].is_output && runs_.target_dumps->Find(plans_[i].op_name)->sliced)
        outputs[plans_[i].value->id] = &rows[i];
    }
    for (size_t i = 0; i < rows.size(); ++i) {
      const Value* value = plans_[i].value;
      if (value == nullptr || rows[i].numbers || !outputs.contains(value->producer)) continue;
      const ascend::DumpTensor& tensor = runs_.sources[value->id].item->tensor;
      if (!tensor.is_slice || !tensor.problem.empty()) continue;
      const DumpRow& produced = *outputs[value->producer];
      const ptrdiff_t from_shape = overflow_ ? 2 : 1;
      std::copy(produced.cells.end() - from_shape, produced.cells.end(), rows[i].cells.end() - from_shape);
      rows[i].overflow = produced.overflow;
      rows[i].metrics = produced.metrics;
      rows[i].numbers = produced.numbers;
    }
  }

  PairedDumps dumps_;
  const ascend::DumpRuns& runs_;
  const MetricColumns& columns_;
  WorkerPool& pool_;
  std::vector<RowPlan> plans_;
  bool sequence_;
  bool overflow_;
  Measurements measurements_;
};

}  // namespace

std::string TupleText(const Shape& shape) { return "(" + JoinedAxes(shape, ", ") + ")"; }

std::string ShapeCell(const Shape& shape) { return "[" + JoinedAxes(shape, ",") + "]"; }

std::string DataTypeCell(const DumpTensor& tensor, bool with_graph) {
  if (!with_graph) return tensor.dtype_name;
  if (tensor.dtype == DType::kBFloat16) return "float32";
  return IsFloat(*tensor.dtype) && SizeOf(*tensor.dtype) == 1 ? "float64" : std::string(Name(*tensor.dtype));
}

Shape ComparedShape(const PairedDumps& dumps, const RowPlan& row) {
  const ValueSource& source = dumps.runs.sources[row.value->id];
  const DumpTensor& tensor = source.item->tensor;
  if (row.rule == nullptr || !dumps.runs.target_dumps->is_device()) return tensor.shape;
  const Layout golden = GoldenLayout(dumps, source);
  const auto elements = static_cast<int64_t>(row.value->elements());
  if (IsFlattened(tensor, golden)) return {elements};
  if (golden == tensor.layout && !IsPlain(golden) && dumps.runs.golden_dumps->is_device()) return tensor.shape;
  if (!HasChannelTiles(tensor) || row.value->shape().size() == 4 || CountElements(tensor.shape) == 0U) {
    return row.value->shape();
  }
  return WithChannels(tensor.shape, elements / (tensor.shape[0] * tensor.shape[2] * tensor.shape[3]), golden);
}

std::string ShapeMismatch(const PairedDumps& dumps, const RowPlan& row) {
  const ValueSource& source = dumps.runs.sources[row.value->id];
  if (source.golden_item == nullptr) return "";
  const DumpTensor& target = source.item->tensor;
  const DumpTensor& golden = source.golden_item->tensor;
  if (target.shape == golden.shape || !target.problem.empty() || !golden.problem.empty()) return "";
  const Value& partner = dumps.GoldenOf(*row.value);
  // Other layouts may hold the same tensor in other stored shapes.
  if (target.layout != golden.layout && SameSqueezed(row.value->shape(), partner.shape())) return "";
  return Format("[{}] The shape does not match ({} vs {}) for {}.", row.op_name, TupleText(target.shape),
                TupleText(golden.shape), row.TensorIndex());
}

std::string ReasonNotToMeasure(const PairedDumps& dumps, const RowPlan& row) {
  if (!row.reason.empty()) return row.reason;
  const ValueSource& source = dumps.runs.sources[row.value->id];
  const DumpTensor& tensor = source.item->tensor;
  if (!tensor.problem.empty()) return tensor.problem;
  if (source.golden_item == nullptr) return NoGolden(dumps, row, source);
  if (!source.golden_item->tensor.problem.empty()) return source.golden_item->tensor.problem;
  const Value& golden = dumps.GoldenOf(*row.value);
  const Layout layout = GoldenLayout(dumps, source);
  if (!source.problem.empty()) {
    if (IsFractalNz(tensor.layout) && tensor.shape.size() >= 4) return InvalidMatrix(row, source, golden.shape());
    if (!HasChannelTiles(tensor) || golden.shape().size() != 4) return source.problem;
    const Shape padded = WithChannels(tensor.shape, tensor.shape[1] * tensor.shape[4], layout);
    const bool would_fit = std::ranges::equal(padded, golden.shape(), std::greater_equal());
    return would_fit ? source.problem : DifferentShapes(row, padded, golden.shape());
  }
  const bool fits = dumps.runs.target_dumps->is_device() ? row.value->elements() == golden.elements()
                                                         : row.value->shape() == golden.shape();
  return fits ? "" : DifferentShapes(row, row.value->shape(), golden.shape());
}

DumpTable CompareDumps(const RunPlace& target, const RunPlace& golden, const CompareFlags& flags,
                       const MetricColumns& columns, WorkerPool& pool, Progress* progress) {
  return TableMaker(PairDumps(target, golden, flags, pool), flags, columns, pool).Make(progress);
}

}  // namespace opdiff::msaccucmp
