#include "tensor/summary.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "base/bytes.h"

namespace opdiff {
namespace {

// Every processor that we support has vectors of this width.
using Floats = float __attribute__((vector_size(16)));
constexpr size_t kLanes = 4;
constexpr size_t kVectors = 4;
// Sums stay in float32 for 16 additions at most.
constexpr size_t kBlock = 16 * kVectors * kLanes;

// Squares of gradients near 1e-25 vanish in float32, and those near 1e19 overflow.
constexpr float kLeastSafeSquares = 1e-30F;

double WideSquares(std::span<const float> values) {
  return std::transform_reduce(values.begin(), values.end(), 0.0, std::plus(), [](double x) { return x * x; });
}

Floats Larger(Floats a, Floats b) { return a > b ? a : b; }
Floats Smaller(Floats a, Floats b) { return a < b ? a : b; }

}  // namespace

std::array<double, 4> SummarizeFloats(std::span<const float> values) {
  Floats most = Floats{} - std::numeric_limits<float>::infinity();
  Floats least = -most;
  double sum = 0;
  double squares = 0;
  for (; values.size() >= kBlock; values = values.subspan(kBlock)) {
    Floats block_sum{};
    Floats block_squares{};
    for (const float* at = values.data(); at < values.data() + kBlock; at += kVectors * kLanes) {
      const auto [a, b, c, d] = LoadUnaligned<std::array<Floats, kVectors>>(at);
      most = Larger(most, Larger(Larger(a, b), Larger(c, d)));
      least = Smaller(least, Smaller(Smaller(a, b), Smaller(c, d)));
      block_sum += (a + b) + (c + d);
      block_squares += (a * a + b * b) + (c * c + d * d);
    }
    sum += (block_sum[0] + block_sum[1]) + (block_sum[2] + block_sum[3]);
    const float narrow = (block_squares[0] + block_squares[1]) + (block_squares[2] + block_squares[3]);
    squares += narrow > kLeastSafeSquares && std::isfinite(narrow) ? narrow : WideSquares(values.first(kBlock));
  }
  std::array<double, 4> summary = {std::max({most[0], most[1], most[2], most[3]}),
                                   std::min({least[0], least[1], least[2], least[3]}), sum, squares};
  for (const double value : values) {
    summary = {std::max(summary[0], value), std::min(summary[1], value), summary[2] + value,
               summary[3] + value * value};
  }
  return summary;
}

}  // namespace opdiff
