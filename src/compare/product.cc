#include "compare/product.h"

#include <algorithm>
#include <cstring>

#include "measure/matrix.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

using MatrixPtr = std::shared_ptr<const Multiplier>;

// So many rows of sums stay in the cache while the right operand passes once.
constexpr uint64_t kRowsAtOnce = 16;
constexpr uint64_t kNumbersAtOnce = 1 << 16;

class Product final : public Tensor {
 public:
  Product(TensorPtr source, MatrixPtr matrix)
      : Tensor(source->dtype() == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32,
               ProductShape(source->shape(), *matrix).value()),
        source_(std::move(source)),
        matrix_(std::move(matrix)) {}

  // A small block would pay for whole rows, and a pass over the right operand.
  Access access() const override { return std::max(source_->access(), Access::kScattered); }

  void Read(uint64_t first, size_t count, std::byte* out) const override {
    for (const uint64_t end = first + count; first < end;) {
      const bool left = matrix_->place == Multiplier::Place::kLeft;
      const std::vector<double> sums = left ? LeftSums(first, end) : RightSums(first, end);
      for (size_t at = 0; at < sums.size() && first < end; ++at, ++first) {
        out = dtype() == DType::kFloat64 ? Store(sums[at], out) : Store(static_cast<float>(sums[at]), out);
      }
    }
  }

 private:
  template <typename Real>
  static std::byte* Store(Real number, std::byte* out) {
    std::memcpy(out, &number, sizeof(number));
    return out + sizeof(number);
  }

  // Some elements of source @ matrix, from `first` on.
  std::vector<double> RightSums(uint64_t first, uint64_t end) const {
    const size_t inner = matrix_->rows;
    const size_t columns = matrix_->columns;
    const uint64_t first_row = first / columns;
    const size_t rows = std::min(kRowsAtOnce, (end - 1) / columns + 1 - first_row);
    const std::vector<double> left = ReadNumbers<double>(*source_, first_row * inner, rows * inner);
    std::vector<double> sums(rows * columns);
    Matrices().add_product(rows, {left.data(), inner}, {matrix_->numbers.data(), EvenLines(inner, columns), columns},
                           {sums.data(), columns});
    sums.erase(sums.begin(), sums.begin() + static_cast<ptrdiff_t>(first % columns));
    return sums;
  }

  // The same for matrix @ source. Nothing bounds the length of its rows, so a long one is taken in pieces.
  std::vector<double> LeftSums(uint64_t first, uint64_t end) const {
    const size_t inner = matrix_->columns;
    const uint64_t columns = shape().size() == 1 ? 1 : static_cast<uint64_t>(shape().back());
    const uint64_t batch = first / columns / matrix_->rows;
    const uint64_t first_row = first / columns % matrix_->rows;
    const uint64_t column = first % columns;
    const size_t width = std::min({columns - column, end - first, kNumbersAtOnce});
    const bool whole = width == columns;
    const size_t rows = whole ? std::min({kRowsAtOnce, matrix_->rows - first_row, (end - first) / columns}) : 1;
    const size_t depth = whole ? kNumbersAtOnce / width : 1;
    std::vector<double> sums(rows * width);
    for (size_t top = 0; top < inner; top += depth) {
      const size_t count = std::min(depth, inner - top);
      const std::vector<double> right =
          ReadNumbers<double>(*source_, (batch * inner + top) * columns + column, count * width);
      Matrices().add_product(rows, {&matrix_->numbers[first_row * inner + top], inner},
                             {right.data(), EvenLines(count, width), width}, {sums.data(), width});
    }
    return sums;
  }

  TensorPtr source_;
  MatrixPtr matrix_;
};

}  // namespace

std::optional<Shape> ProductShape(Shape shape, const Multiplier& matrix) {
  if (shape.empty()) return std::nullopt;
  const bool left = matrix.place == Multiplier::Place::kLeft;
  int64_t& extent = shape[shape.size() - (left && shape.size() > 1 ? 2 : 1)];
  if (extent != static_cast<int64_t>(left ? matrix.columns : matrix.rows)) return std::nullopt;
  extent = static_cast<int64_t>(left ? matrix.rows : matrix.columns);
  return CountElements(shape) ? std::optional(shape) : std::nullopt;
}

TensorPtr Multiplied(const TensorPtr& tensor, MatrixPtr matrix) {
  return std::make_shared<Product>(tensor, std::move(matrix));
}

}  // namespace opdiff
