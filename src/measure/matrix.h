// The one matrix product, in float64. Its right operand is a list of lines that may start anywhere, and so may overlap:
// with the lines x[0:n], x[1:n+1] and x[2:n+2], the product is a convolution of x that needs no copy of it.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace opdiff {

template <typename Number>
struct StridedRows {
  Number* first;
  size_t stride;

  Number* operator[](size_t row) const { return first + row * stride; }
};

struct Line {
  size_t start;   // Among the numbers.
  size_t column;  // The column of the other matrix that belongs to this line.
};

struct Lines {
  const double* numbers;
  std::span<const Line> each;
  size_t length;
};

// The rows of an ordinary matrix.
inline std::vector<Line> EvenLines(size_t count, size_t stride, size_t column_stride = 1) {
  std::vector<Line> lines(count);
  for (size_t i = 0; i < count; ++i) lines[i] = {i * stride, i * column_stride};
  return lines;
}

struct MatrixLoops {
  // Adds factors[row][line.column] * numbers[line.start + i] to sums[row][i], line after line.
  void (*add_product)(size_t rows, StridedRows<const double> factors, const Lines& lines, StridedRows<double> sums);
  // Adds factors[row][i] * numbers[line.start + i] to sums[row][line.column]: the product with the lines' transpose.
  void (*add_dots)(size_t rows, StridedRows<const double> factors, const Lines& lines, StridedRows<double> sums);
};

// The loops of the fastest kernel that this machine can run.
const MatrixLoops& Matrices();

}  // namespace opdiff
