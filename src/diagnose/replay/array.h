#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <numeric>
#include <vector>

#include "tensor/tensor.h"

namespace opdiff::replay {

// Thrown where a formula does not fit a record, or would need too much memory. It is no fault of the input.
struct CannotReplay {};

inline void Require(bool condition) {
  if (!condition) throw CannotReplay();
}

// The most elements that one array may hold in memory: 32 MB.
inline constexpr uint64_t kMaxHeld = uint64_t{4} << 20;
// Elements that are worked on at a time, so that a whole expression stays in the cache.
inline constexpr size_t kBlock = 4096;

// A lazy float64 array: building an expression reads nothing. Cheap to copy. For one thread only.
class Array {
 public:
  using Filler = std::function<void(uint64_t first, size_t count, double* out)>;

  Array(Shape shape, Filler filler);
  Array(double constant);  // NOLINT(google-explicit-constructor): formulas mix arrays and numbers.
  static Array Of(TensorPtr tensor);
  // `fill` writes whole rows of `width` elements, to memory that is zero. It is asked for `rows_at_once` if they fit.
  static Array ByRows(Shape shape, uint64_t width, Filler fill, uint64_t rows_at_once = 1);

  const Shape& shape() const { return shape_; }
  uint64_t size() const { return node_->size; }
  size_t rank() const { return shape_.size(); }
  // Negative axes count from the end.
  size_t Axis(int64_t axis) const;
  int64_t Length(int64_t axis) const { return shape_[Axis(axis)]; }

  void Fill(uint64_t first, size_t count, double* out) const;
  // Computes every element once, and keeps them.
  const std::vector<double>& Whole() const;
  // One length may be -1.
  Array Reshaped(Shape shape) const;

 private:
  struct Node {
    uint64_t size;
    Filler filler;
    std::vector<double> whole;
  };

  Shape shape_;
  std::shared_ptr<Node> node_;
};

// Row r of the result starts at element `start(r)` of the source, and takes every `stride`-th.
Array GatherRows(const Array& source, Shape shape, uint64_t stride, std::function<uint64_t(uint64_t)> start);
Array Broadcast(const Array& source, const Shape& shape);
Array Permute(const Array& source, const std::vector<size_t>& order);
Array SwapAxes(const Array& source, int64_t first, int64_t second);
Array Slice(const Array& source, int64_t axis, int64_t start, int64_t length);
Array Concatenate(std::vector<Array> pieces, int64_t axis);
// The reverse of broadcasting.
Array SumTo(const Array& source, const Shape& shape);
Array MeanTo(const Array& source, const Shape& shape);
Shape BroadcastShape(const Shape& a, const Shape& b);

template <typename Function>
Array Map(const Array& x, Function function) {
  return {x.shape(), [=](uint64_t first, size_t count, double* out) {
            x.Fill(first, count, out);
            for (size_t i = 0; i < count; ++i) out[i] = function(out[i]);
          }};
}

// With NumPy's broadcasting.
template <typename Function>
Array Map(const Array& x, const Array& y, Function function) {
  const Shape shape = BroadcastShape(x.shape(), y.shape());
  return {shape, [a = Broadcast(x, shape), b = Broadcast(y, shape), function, other = std::vector<double>()](
                     uint64_t first, size_t count, double* out) mutable {
            if (other.size() < count) other.resize(count);
            a.Fill(first, count, out);
            b.Fill(first, count, other.data());
            for (size_t i = 0; i < count; ++i) out[i] = function(out[i], other[i]);
          }};
}

// The sum of `term` of each number. Several partial sums grow side by side, since each addition waits for the last.
template <typename Term = std::identity>
double Total(const double* numbers, size_t count, Term term = {}) {
  std::array<double, 8> sums = {};
  size_t at = 0;
  for (; at + sums.size() <= count; at += sums.size()) {
#pragma GCC unroll 8
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += term(numbers[at + i]);
  }
  for (; at < count; ++at) sums[0] += term(numbers[at]);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

// Changes each row along the last axis in place.
Array MapRows(const Array& x, std::function<void(double* row, size_t width)> function);

Array operator+(const Array& x, const Array& y);
Array operator-(const Array& x, const Array& y);
Array operator*(const Array& x, const Array& y);
Array operator/(const Array& x, const Array& y);

}  // namespace opdiff::replay
