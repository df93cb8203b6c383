#include "diagnose/replay/products.h"
#include "base/hash.h"

namespace opdiff::replay {
namespace {

double RandomSign(uint64_t index) { return (RandomBits(0, index) & 1) != 0 ? 1 : -1; }

void AddScaled(double* __restrict sums, const double* __restrict terms, double factor, size_t count) {
  for (size_t i = 0; i < count; ++i) sums[i] += factor * terms[i];
}

// Four terms at a time, so that each sum is loaded and stored a quarter as often.
void AddRowTimesMatrix(double* __restrict sums, const double* row, const double* __restrict matrix, size_t depth,
                       size_t width) {
  size_t k = 0;
  for (; k + 4 <= depth; k += 4) {
    const double* m = matrix + k * width;
    for (size_t i = 0; i < width; ++i) {
      sums[i] +=
          (row[k] * m[i] + row[k + 1] * m[width + i]) + (row[k + 2] * m[2 * width + i] + row[k + 3] * m[3 * width + i]);
    }
  }
  for (; k < depth; ++k) AddScaled(sums, matrix + k * width, row[k], width);
}

Shape Leading(const Array& matrices) {
  Require(matrices.rank() >= 2);
  return {matrices.shape().begin(), matrices.shape().end() - 2};
}

Shape With(Shape leading, int64_t rows, int64_t columns) {
  leading.insert(leading.end(), {rows, columns});
  return leading;
}

// Holds one matrix of a batch at a time, as [k, m].
class MatrixCache {
 public:
  MatrixCache(Array matrices, bool transposed) : matrices_(std::move(matrices)), transposed_(transposed) {}

  const double* Get(uint64_t index) {
    if (index == index_) return held_.data();
    const auto rows = static_cast<size_t>(matrices_.Length(-2));
    const auto columns = static_cast<size_t>(matrices_.Length(-1));
    Require(rows * columns <= kMaxHeld);
    held_.resize(rows * columns);
    if (!transposed_) matrices_.Fill(index * held_.size(), held_.size(), held_.data());
    std::vector<double> row(columns);
    for (size_t i = 0; transposed_ && i < rows; ++i) {
      matrices_.Fill((index * rows + i) * columns, columns, row.data());
      for (size_t j = 0; j < columns; ++j) held_[j * rows + i] = row[j];
    }
    index_ = index;
    return held_.data();
  }

 private:
  Array matrices_;
  bool transposed_;
  std::vector<double> held_;
  uint64_t index_ = UINT64_MAX;
};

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
                             uint64_t place = first % width;
                             for (size_t done = 0; done < count;) {
                               const uint64_t at = first + done;
                               const size_t run =
                                   std::min<uint64_t>(count - done, inner == 1 ? width - place : inner - at % inner);
                               if (inner > 1) AddScaled(sums + place, block.data() + done, signs[at / inner], run);
                               for (size_t j = 0; inner == 1 && j < run; ++j)
                                 sums[place + j] += signs[at + j] * block[done + j];
                               done += run;
                               place = place + run == width ? 0 : place + run;
                             }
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
  return Array::ByRows(With(leading, a.Length(-2), static_cast<int64_t>(width)), width,
                       [=, cache = MatrixCache(b, transposed), row = std::vector<double>(depth)](
                           uint64_t first, size_t rows, double* out) mutable {
                         for (size_t i = 0; i < rows; ++i) {
                           left.Fill((first + i) * depth, depth, row.data());
                           const double* matrix = cache.Get(static_cast<uint64_t>(which.Whole()[(first + i) / height]));
                           AddRowTimesMatrix(out + i * width, row.data(), matrix, depth, width);
                         }
                       });
}

Array TransposedMatmul(const Array& a, const Array& b) {
  const Shape leading = BroadcastShape(Leading(a), Leading(b));
  Require(a.Length(-2) == b.Length(-2));
  const Array left = Broadcast(a, With(leading, a.Length(-2), a.Length(-1)));
  const Array right = Broadcast(b, With(leading, b.Length(-2), b.Length(-1)));
  const auto depth = static_cast<uint64_t>(a.Length(-2));
  const auto height = static_cast<size_t>(a.Length(-1));
  const auto width = static_cast<size_t>(b.Length(-1));
  return Array::ByRows(With(leading, a.Length(-1), b.Length(-1)), height * width,
                       [=](uint64_t first, size_t count, double* out) {
                         std::vector<double> column(height);
                         std::vector<double> row(width);
                         for (uint64_t k = 0; k < count * depth; ++k) {
                           left.Fill((first * depth + k) * height, height, column.data());
                           right.Fill((first * depth + k) * width, width, row.data());
                           for (size_t i = 0; i < height; ++i)
                             AddScaled(out + (k / depth * height + i) * width, row.data(), column[i], width);
                         }
                       });
}

}  // namespace opdiff::replay
