#include "weights/lines.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "opdiff/error.h"
#include "tensor/decode.h"
#include "tensor/derived.h"
#include "tensor/views.h"

namespace opdiff::weights {
namespace {

// Unrelated lines of this length are at least five deviations from seeming alike.
constexpr int64_t kStartElements = 64;
constexpr int64_t kLargestHead = 512;

std::vector<Reading> ReadingsOf(const Shape& shape) {
  std::vector<size_t> plain(shape.size());
  std::iota(plain.begin(), plain.end(), 0);
  std::vector<Reading> readings = {{plain, shape.size() == 3 ? size_t{2} : std::min<size_t>(shape.size(), 1)}};
  if (shape.size() == 2) readings.push_back({{1, 0}});
  // These are transposed experts, Flax's [in, heads, size] and [heads, size, out], and convolutions.
  if (shape.size() == 3)
    readings.insert(readings.end(), {{{0, 2, 1}, 2}, {{1, 2, 0}, 2}, {{2, 0, 1}}, {plain}, {{2, 1, 0}}});
  // These are convolutions with the channels last, and with the output's first or last.
  if (shape.size() == 4) readings.insert(readings.end(), {{{3, 2, 0, 1}}, {{0, 3, 1, 2}}});
  for (Reading& reading : readings) {
    reading.lines = reading.length = 1;
    for (size_t at = 0; at < shape.size(); ++at)
      (at < reading.split ? reading.lines : reading.length) *= shape[reading.order[at]];
  }
  // [1, 1, n] is a vector, like [n].
  if (const int64_t elements = readings[0].lines * readings[0].length; std::ranges::count(shape, elements) > 0)
    return {{plain, shape.size(), elements, 1}};
  return readings;
}

}  // namespace

Weight::Weight(std::string_view own_name, uint32_t own_op, TensorPtr own_tensor)
    : name(own_name), op(own_op), tensor(std::move(own_tensor)), readings(ReadingsOf(tensor->shape())) {}

TensorPtr Weight::Matrix(size_t reading) const {
  const Reading& own = readings[reading];
  return Reshaped(std::ranges::is_sorted(own.order) ? tensor : Permuted(tensor, own.order), {own.lines, own.length});
}

TensorPtr Weight::FromMatrix(size_t reading, const TensorPtr& matrix) const {
  const std::vector<size_t>& order = readings[reading].order;
  if (std::ranges::is_sorted(order)) return Reshaped(matrix, tensor->shape());
  Shape permuted;
  std::vector<size_t> back(order.size());
  for (const size_t axis : order) {
    back[axis] = permuted.size();
    permuted.push_back(tensor->shape()[axis]);
  }
  return Permuted(Reshaped(matrix, permuted), back);
}

const std::vector<float>& Weight::Start(size_t reading, int64_t line) const {
  const std::lock_guard lock(mutex_);
  const auto [found, is_new] = starts_.try_emplace({reading, line});
  if (!is_new) return found->second;
  const Reading& own = readings[reading];
  try {
    found->second = ReadNumbers<float>(*Matrix(reading), line * own.length,
                                       std::min(kStartElements, IsVector() ? own.lines - line : own.length));
  } catch (const Error&) {
    // It stays without a partner, or is reported when it is measured.
  }
  return found->second;
}

double Distance(const std::vector<float>& a, const std::vector<float>& b) {
  const size_t count = std::min(a.size(), b.size());
  double sum_a = 0;
  double sum_b = 0;
  double aa = 0;
  double bb = 0;
  double ab = 0;
  double squares = 0;
  for (size_t i = 0; i < count; ++i) {
    const double x = a[i];
    const double y = b[i];
    sum_a += x;
    sum_b += y;
    aa += x * x;
    bb += y * y;
    ab += x * y;
    squares += (x - y) * (x - y);
  }
  if (count == 0 || !std::isfinite(aa + bb)) return 2;
  if (squares == 0) return 0;
  // The gains of all norms are near 1, so only what varies tells them apart.
  const auto n = static_cast<double>(count);
  const double spread = std::sqrt(std::max(0.0, aa - sum_a * sum_a / n) * std::max(0.0, bb - sum_b * sum_b / n));
  const double relative = std::sqrt(squares / std::max(aa, bb));
  constexpr size_t kFewest = 8;
  if (count < kFewest || !(spread > 1e-9 * std::sqrt(aa * bb))) return std::min(2.0, 10 * relative);
  return std::sqrt(std::max(0.0, 2 - 2 * (ab - sum_a * sum_b / n) / spread)) + relative / 100;
}

int64_t RowOrder::SourceOf(int64_t row) const {
  const int64_t block = outer * inner;
  const int64_t place = row / run % block;
  return (row / run / block * block + place % outer * inner + place / outer) * run + row % run;
}

// Whole rows stay cheap to read, so this does not make the matrix scattered as a permutation would.
TensorPtr RowOrder::Apply(const TensorPtr& matrix) const {
  if (IsPlain()) return matrix;
  const int64_t length = matrix->shape()[1];
  const Shape cut = {matrix->shape()[0] / (outer * inner * run), outer, inner, run * length};
  const TensorPtr moved = Permuted(Reshaped(matrix, cut), {0, 2, 1, 3});
  return Computed(matrix->dtype(), matrix->shape(), matrix->access(),
                  [moved](uint64_t first, size_t count, std::byte* out) { moved->Read(first, count, out); });
}

std::vector<RowOrder> RotaryOrders(int64_t rows) {
  std::vector<RowOrder> orders;
  for (int64_t head = 4; head <= std::min(rows, kLargestHead); head += 2) {
    if (rows % head == 0) orders.insert(orders.end(), {{2, head / 2}, {head / 2, 2}});
  }
  return orders;
}

}  // namespace opdiff::weights
