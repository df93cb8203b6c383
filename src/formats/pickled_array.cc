#include "formats/pickled_array.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "formats/numpy_dtype.h"

namespace opdiff {
namespace {

// NumPy 2 renamed numpy.core.
bool CallsNumpyCore(const PickleValue& call, std::string_view name) {
  for (const std::string_view package : {"numpy._core.", "numpy.core."}) {
    if (call.text.starts_with(package) && call.text.substr(package.size()) == name) return true;
  }
  return false;
}

struct ArrayParts {
  const PickleValue& shape;
  const PickleValue& dtype;  // numpy.dtype(code, ...), with the byte order second in its state.
  const PickleValue& data;
  bool fortran_order;
  const PickleValue* axes = nullptr;  // If set, axis i of the array is axis axes[i] of the stored `shape`.
};

// False unless `axes` names each axis once.
bool Permute(const PickleValue& axes, StridedLayout& layout) {
  const auto order = AsIntegers(axes);
  std::vector<int64_t> all(layout.shape.size());
  std::iota(all.begin(), all.end(), 0);
  if (!order || !std::ranges::is_permutation(*order, all)) return false;
  const Shape shape = std::exchange(layout.shape, {});
  const std::vector<int64_t> strides = RowMajorStrides(shape);
  for (const int64_t axis : *order) {
    layout.shape.push_back(shape[static_cast<size_t>(axis)]);
    layout.strides.push_back(strides[static_cast<size_t>(axis)]);
  }
  return true;
}

std::optional<DType> ElementType(const PickleValue& dtype) {
  // ml_dtypes gives its own class in place of a code.
  const PickleValue& code = dtype.argument(0);
  if (code.kind == PickleKind::kGlobal) return ParseDType(code.text);
  return code.text.starts_with('V') ? std::nullopt : ParseNumpyCode(code.text);
}

PickledItem Rebuild(const ArrayParts& parts, PickleBytes& bytes) {
  const auto dtype = ElementType(parts.dtype);
  if (!dtype) return PickledItem::Declined(DescribeNumpyArray(parts.dtype.argument(0).text));
  auto shape = AsIntegers(parts.shape);
  const auto data = bytes.Open(parts.data);
  if (!shape || !CountElements(*shape) || !data) return PickledItem::Declined("a NumPy array in an unknown form");
  StridedLayout layout{
      .dtype = *dtype, .shape = std::move(*shape), .big_endian = parts.dtype.state_item(1).text == ">"};
  if (parts.axes != nullptr && !Permute(*parts.axes, layout)) {
    return PickledItem::Declined("a NumPy array with its axes in an unknown order");
  }
  if (parts.fortran_order) layout.strides = ColumnMajorStrides(layout.shape);
  return {MakeTensorIn(*data, std::move(layout))};
}

}  // namespace

bool MakesArray(const PickleValue& call) {
  return CallsNumpyCore(call, "multiarray._reconstruct") || CallsNumpyCore(call, "numeric._frombuffer");
}

std::optional<PickledItem> RebuildArray(const PickleValue& call, PickleBytes& bytes) {
  if (CallsNumpyCore(call, "multiarray._reconstruct")) {
    return Rebuild({call.state_item(1), call.state_item(2), call.state_item(4), call.state_item(3).integer != 0},
                   bytes);
  }
  if (!CallsNumpyCore(call, "numeric._frombuffer")) return std::nullopt;
  const std::string_view order = call.argument(3).text;
  const PickleValue* axes = order == "C" || order == "F" ? nullptr : &call.argument(4);
  return Rebuild({call.argument(2), call.argument(1), call.argument(0), order == "F", axes}, bytes);
}

const PickleValue* ObjectsOfArray(const PickleValue& call) {
  const bool of_objects =
      CallsNumpyCore(call, "multiarray._reconstruct") && call.state_item(2).argument(0).text.starts_with('O');
  return of_objects && call.state_item(4).kind == PickleKind::kList ? &call.state_item(4) : nullptr;
}

bool MakesNumpyScalar(const PickleValue& call) {
  return call.kind == PickleKind::kCall && CallsNumpyCore(call, "multiarray.scalar");
}

PickledItem RebuildScalar(const PickleValue& call, PickleBytes& bytes) {
  return Rebuild({PickleValue{.kind = PickleKind::kTuple}, call.argument(0), call.argument(1), false}, bytes);
}

}  // namespace opdiff
