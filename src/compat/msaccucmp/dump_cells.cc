#include "compat/msaccucmp/dump_cells.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "compat/msaccucmp/metric_columns.h"

namespace opdiff::msaccucmp {
namespace {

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

// Of a tensor with channel tiles.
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
  const Value& partner = *dumps.pairing.values[dumps.pairing.IndexOf(*row.value)].golden;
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
  const Value& golden = *dumps.pairing.values[dumps.pairing.IndexOf(*row.value)].golden;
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

}  // namespace opdiff::msaccucmp
