#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opdiff {

using Shape = std::vector<int64_t>;

// Nothing if an axis is negative, or the shape is beyond kMaxAxes or kMaxElements.
std::optional<uint64_t> CountElements(const Shape& shape);

// Strides, in elements, of C order (the last axis varies fastest) and of Fortran order. The shape must be valid.
std::vector<int64_t> RowMajorStrides(const Shape& shape);
std::vector<int64_t> ColumnMajorStrides(const Shape& shape);

// Whether two shapes are equal once their axes of size 1 are dropped.
bool SameSqueezed(const Shape& a, const Shape& b);
// Whether two shapes of as many elements differ by more than axes that one side has joined. [6, 4] joins two axes of
// [2, 3, 4], but contradicts [4, 6].
bool AxesContradict(const Shape& a, const Shape& b);

// "2x3", for the separator "x".
std::string JoinedAxes(const Shape& shape, std::string_view separator);
// "[2, 3]".
void AppendShape(std::string& out, const Shape& shape);
std::string ShapeText(const Shape& shape);

}  // namespace opdiff
