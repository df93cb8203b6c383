#include "diagnose/replay/products.h"

#include "base/hash.h"
#include "measure/matrix.h"

namespace opdiff::replay {
namespace {

double RandomSign(uint64_t index) { return (RandomBits(0, index) & 1) != 0 ? 1 : -1; }

Shape Leading(const Array& matrices) {
  Require(matrices.rank() >= 2);
  return {matrices.shape().begin(), matrices.shape().end() - 2};
}

Shape With(Shape leading, int64_t rows, int64_t columns) {
  leading.insert(leading.end(), {rows, columns});
  return leading;
}

// The right operand of a product. It holds one matrix of a batch at a time, or a panel of one that is too large.
class RightOperand {
 public:
  RightOperand(Array matrices, bool transposed)
      : matrices_(std::move(matrices)),
        rows_(static_cast<size_t>(matrices_.Length(-2))),
        columns_(static_cast<size_t>(matrices_.Length(-1))),
        panel_rows_(std::min(rows_, kMaxHeld / columns_)),
        transposed_(transposed),
        turned_(columns_ < kShortLine && panel_rows_ > columns_) {
    Require(panel_rows_ > 0);
  }

  // So many rows of the other operand repay a pass over this one.
  uint64_t RowsAtOnce() const { return panel_rows_ < rows_ ? 256 : rows_ * columns_ > 8 * kBlock ? 32 : 4; }

  void AddProduct(uint64_t matrix, size_t rows, StridedRows<const double> left, StridedRows<double> sums) {
    const auto add = transposed_ == turned_ ? Matrices().add_product : Matrices().add_dots;
    for (size_t top = 0; top < rows_; top += panel_rows_) {
      Hold(matrix * rows_ + top, std::min(panel_rows_, rows_ - top));
      add(rows, {left.first + (transposed_ ? 0 : top), left.stride}, {held_.data(), lines_, length_},
          {sums.first + (transposed_ ? top : 0), sums.stride});
    }
  }

 private:
  // The loops are slow on shorter lines, so a narrow matrix is held as its transpose.
  static constexpr size_t kShortLine = 256;

  void Hold(uint64_t top, size_t count) {
    if (top == top_) return;
    const size_t lines = turned_ ? columns_ : count;
    length_ = turned_ ? count : columns_;
    // Lines that lie a power of two apart would compete for the same few places in the cache.
    const size_t stride = length_ + (length_ % 64 == 0 ? 8 : 0);
    lines_ = EvenLines(lines, stride);
    held_.resize(lines * stride);
    std::vector<double> row(turned_ ? columns_ : 0);
    for (size_t i = 0; i < count; ++i) {
      matrices_.Fill((top + i) * columns_, columns_, turned_ ? row.data() : &held_[i * stride]);
      for (size_t j = 0; j < row.size(); ++j) held_[j * stride + i] = row[j];
    }
    top_ = top;
  }

  Array matrices_;
  size_t rows_;
  size_t columns_;
  size_t panel_rows_;
  bool transposed_;
  bool turned_;
  uint64_t top_ = UINT64_MAX;
  std::vector<double> held_;
  std::vector<Line> lines_;
  size_t length_ = 0;
};

// Adds each slice of `inner` elements, times its sign, to its bucket. The elements start at `first` along the axis.
void AddToBuckets(std::span<const double> block, uint64_t first, uint64_t inner, const double* signs,
                  std::span<double> sums) {
  uint64_t place = first % sums.size();
  for (size_t done = 0; done < block.size();) {
    const uint64_t at = first + done;
    const size_t run = std::min<uint64_t>(block.size() - done, inner == 1 ? sums.size() - place : inner - at % inner);
    double* __restrict to = &sums[place];
    const double* from = &block[done];
    if (inner == 1) {
      for (size_t i = 0; i < run; ++i) to[i] += signs[at + i] * from[i];
    } else {
      const double sign = signs[at / inner];
      for (size_t i = 0; i < run; ++i) to[i] += sign * from[i];
    }
    done += run;
    place = place + run == sums.size() ? 0 : place + run;
  }
}

}  // namespace

Array Fold(const Array& source, int64_t axis, int64_t buckets) {
  const auto length = static_cast<uint64_t>(source.Length(axis));
  if (static_cast<uint64_t>(buckets) >= length) return source;
  Shape shape = source.shape();
  const auto inner = static_cast<uint64_t>(RowMajorStrides(shape)[source.Axis(axis)]);
  shape[source.Axis(axis)] = buckets;
  const uint64_t width = static_cast<uint64_t>(buckets) * inner;
  Require(length <= kMaxHeld);
  std::vector<double> signs(length);
  for (size_t i = 0; i < length; ++i) signs[i] = RandomSign(i);
  return Array::ByRows(shape, width,
                       [=, signs = std::move(signs), block = std::vector<double>(kBlock)](uint64_t row, size_t rows,
                                                                                          double* sums) mutable {
                         const uint64_t size = length * inner;
                         for (size_t i = 0; i < rows; ++i, sums += width) {
                           for (uint64_t first = 0; first < size; first += kBlock) {
                             const size_t count = std::min<uint64_t>(kBlock, size - first);
                             source.Fill((row + i) * size + first, count, block.data());
                             AddToBuckets({block.data(), count}, first, inner, signs.data(), {sums, width});
                           }
                         }
                       });
}

Array Matmul(const Array& a, const Array& b, bool transposed) {
  const Shape leading = BroadcastShape(Leading(a), Leading(b));
  const auto height = static_cast<uint64_t>(a.Length(-2));
  const auto depth = static_cast<size_t>(a.Length(-1));
  const auto width = static_cast<size_t>(b.Length(transposed ? -2 : -1));
  Require(a.Length(-1) == b.Length(transposed ? -1 : -2) && depth <= kMaxHeld);
  const Array left = Broadcast(a, With(leading, a.Length(-2), a.Length(-1)));
  // Which matrix of `b` each matrix of the result takes.
  const Array which = Broadcast(Array(Leading(b),
                                      [](uint64_t first, size_t count, double* out) {
                                        for (size_t i = 0; i < count; ++i) out[i] = static_cast<double>(first + i);
                                      }),
                                leading);
  RightOperand right(b, transposed);
  const uint64_t rows_at_once = right.RowsAtOnce();
  const uint64_t left_rows = std::min(std::max(rows_at_once, kBlock / depth), kMaxHeld / depth);
  auto fill = [=, factors = std::vector<double>()](uint64_t row, size_t count, double* out) mutable {
    for (const uint64_t end = row + count; row < end; row += count, out += count * width) {
      count = std::min({end - row, height - row % height, left_rows});
      factors.resize(std::max(factors.size(), count * depth));
      left.Fill(row * depth, count * depth, factors.data());
      right.AddProduct(static_cast<uint64_t>(which.Whole()[row / height]), count, {factors.data(), depth},
                       {out, width});
    }
  };
  return Array::ByRows(With(leading, a.Length(-2), static_cast<int64_t>(width)), width, std::move(fill), rows_at_once);
}

Array TransposedMatmul(const Array& a, const Array& b) {
  const Shape leading = BroadcastShape(Leading(a), Leading(b));
  Require(a.Length(-2) == b.Length(-2));
  const Array left = Broadcast(a, With(leading, a.Length(-2), a.Length(-1)));
  const Array right = Broadcast(b, With(leading, b.Length(-2), b.Length(-1)));
  const auto depth = static_cast<uint64_t>(a.Length(-2));
  const auto height = static_cast<size_t>(a.Length(-1));
  const auto width = static_cast<size_t>(b.Length(-1));
  const uint64_t step = std::clamp<uint64_t>(64 * kBlock / (height + width), 1, std::min<uint64_t>(depth, 64));
  const auto fill = [=](uint64_t first, size_t count, double* out) {
    std::vector<double> factors(step * height);
    std::vector<double> numbers(step * width);
    for (uint64_t matrix = first; matrix < first + count; ++matrix, out += height * width) {
      for (uint64_t top = 0; top < depth; top += step) {
        const size_t rows = std::min(step, depth - top);
        left.Fill((matrix * depth + top) * height, rows * height, factors.data());
        right.Fill((matrix * depth + top) * width, rows * width, numbers.data());
        Matrices().add_product(height, {factors.data(), 1}, {numbers.data(), EvenLines(rows, width, height), width},
                               {out, width});
      }
    }
  };
  return Array::ByRows(With(leading, a.Length(-1), b.Length(-1)), height * width, fill);
}

}  // namespace opdiff::replay
