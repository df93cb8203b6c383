#include "tensor/shape.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/limits.h"
#include "base/text.h"

namespace opdiff {

std::optional<uint64_t> CountElements(const Shape& shape) {
  if (shape.size() > kMaxAxes) return std::nullopt;
  // Empty axes count as 1 here, so that the strides of an empty tensor cannot overflow either.
  uint64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    const auto product = CheckedMulAdd(count, static_cast<uint64_t>(std::max<int64_t>(size, 1)), 0);
    if (size < 0 || !product || *product > kMaxElements) return std::nullopt;
    count = *product;
    empty |= size == 0;
  }
  return empty ? 0 : count;
}

std::vector<int64_t> RowMajorStrides(const Shape& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::vector<int64_t> ColumnMajorStrides(const Shape& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = 1; axis < shape.size(); ++axis) strides[axis] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

bool SameSqueezed(const Shape& a, const Shape& b) {
  if (a == b) return true;
  Shape left = a;
  Shape right = b;
  std::erase(left, 1);
  std::erase(right, 1);
  return left == right;
}

bool AxesContradict(const Shape& a, const Shape& b) {
  Shape left = a;
  Shape right = b;
  std::erase(left, 1);
  std::erase(right, 1);
  while (!left.empty() && !right.empty()) {
    // The longer of the two last axes must be the product of the other shape's last few.
    if (left.back() < right.back()) left.swap(right);
    int64_t joined = 1;
    for (; joined < left.back() && !right.empty(); right.pop_back()) joined *= right.back();
    if (joined != left.back()) return true;
    left.pop_back();
  }
  return false;
}

std::string JoinedAxes(const Shape& shape, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < shape.size(); ++i) AppendInteger(text.append(i > 0 ? separator : ""), shape[i]);
  return text;
}

void AppendShape(std::string& out, const Shape& shape) {
  out += '[';
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis > 0) out += ", ";
    AppendInteger(out, shape[axis]);
  }
  out += ']';
}

std::string ShapeText(const Shape& shape) {
  std::string text;
  AppendShape(text, shape);
  return text;
}

}  // namespace opdiff
