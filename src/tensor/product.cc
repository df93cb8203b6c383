#include "tensor/product.h"

#include <algorithm>
#include <cstring>

#include "tensor/decode.h"

namespace opdiff {
namespace {

Shape ProductShape(Shape shape, const RightFactor& matrix) {
  shape.back() = static_cast<int64_t>(matrix.columns);
  return shape;
}

class Product final : public Tensor {
 public:
  Product(TensorPtr left, std::shared_ptr<const RightFactor> matrix)
      : Tensor(left->dtype() == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32,
               ProductShape(left->shape(), *matrix)),
        left_(std::move(left)),
        matrix_(std::move(matrix)) {}

  // A small block would pay for whole rows, and a pass over the matrix.
  Access access() const override { return std::max(left_->access(), Access::kScattered); }

  void Read(uint64_t first, size_t count, std::byte* out) const override {
    // So many rows of sums stay in the cache while the matrix passes once.
    constexpr uint64_t kRowsAtOnce = 16;
    const size_t columns = matrix_->columns;
    for (const uint64_t end = first + count; first < end;) {
      const uint64_t row = first / columns;
      const std::vector<double> sums = Rows(row, std::min(kRowsAtOnce, (end - 1) / columns + 1 - row));
      for (size_t at = first - row * columns; at < sums.size() && first < end; ++at, ++first) {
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

  std::vector<double> Rows(uint64_t first, size_t count) const {
    const size_t inner = matrix_->rows;
    const size_t columns = matrix_->columns;
    const std::vector<double> left = ReadNumbers<double>(*left_, first * inner, count * inner);
    std::vector<double> sums(count * columns);
    for (size_t k = 0; k < inner; ++k) {
      const double* weights = &matrix_->numbers[k * columns];
      for (size_t row = 0; row < count; ++row) {
        const double factor = left[row * inner + k];
        double* sum = &sums[row * columns];
        for (size_t column = 0; column < columns; ++column) sum[column] += factor * weights[column];
      }
    }
    return sums;
  }

  TensorPtr left_;
  std::shared_ptr<const RightFactor> matrix_;
};

}  // namespace

TensorPtr RightMultiplied(const TensorPtr& tensor, std::shared_ptr<const RightFactor> matrix) {
  return std::make_shared<Product>(tensor, std::move(matrix));
}

}  // namespace opdiff
