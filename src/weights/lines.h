// Reads a weight as a matrix whose rows, its lines, are what a conversion keeps whole: it may stack, interleave or
// reorder the lines of several weights, but does not mix the numbers within one. A vector has a line for each element.

#pragma once

#include <map>
#include <mutex>
#include <string_view>
#include <vector>

#include "tensor/tensor.h"

namespace opdiff::weights {

// The axes are put in `order`, and the first `split` of them then count the lines.
struct Reading {
  std::vector<size_t> order;
  size_t split = 1;
  int64_t lines = 0;
  int64_t length = 0;
};

class Weight {
 public:
  Weight(std::string_view own_name, uint32_t own_op, TensorPtr own_tensor);

  bool IsVector() const { return readings[0].length == 1; }
  TensorPtr Matrix(size_t reading) const;
  // The other way round, for a matrix in the place of that one.
  TensorPtr FromMatrix(size_t reading, const TensorPtr& matrix) const;
  // The first numbers of a line; of a vector, those from that element on. It is thread-safe, and empty if they cannot
  // be read.
  const std::vector<float>& Start(size_t reading, int64_t line) const;

  std::string_view name;
  uint32_t op = 0;
  TensorPtr tensor;
  // The usual layouts of so many axes. The first is the plain one, and the second the transposed one.
  std::vector<Reading> readings;

 private:
  mutable std::mutex mutex_;
  mutable std::map<std::pair<size_t, int64_t>, std::vector<float>> starts_;
};

// Nearly the angle between two starts, so that a wrong scale does not hide a partner. It is 1 or more for unrelated
// ones.
double Distance(const std::vector<float>& a, const std::vector<float>& b);

// Two bits for each weight leave a line this near to its original.
inline constexpr double kSameLine = 0.5;

// Takes the rows as [any, outer, inner, run], and exchanges the two axes in the middle. {2, 32, 1} interleaves the
// halves of each head of 64, and {32, 2, 1} undoes that.
struct RowOrder {
  int64_t outer = 1;
  int64_t inner = 1;
  int64_t run = 1;

  bool IsPlain() const { return outer == 1 || inner == 1; }
  bool IsRotary() const { return !IsPlain() && run == 1; }
  RowOrder Inverse() const { return {inner, outer, run}; }
  // The row that this one of the result comes from.
  int64_t SourceOf(int64_t row) const;
  TensorPtr Apply(const TensorPtr& matrix) const;
  auto operator<=>(const RowOrder&) const = default;
};

// The ways in which RoPE's pairs may have been moved within the heads of so many rows.
std::vector<RowOrder> RotaryOrders(int64_t rows);

}  // namespace opdiff::weights
