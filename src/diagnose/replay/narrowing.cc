// Arithmetic as kernels of a lower precision do it.
#include "diagnose/replay/narrowing.h"

#include <cmath>

namespace opdiff::replay {
namespace {

Array BatchOfOne(const Array& batch, uint64_t index) {
  Shape shape = batch.shape();
  const uint64_t size = batch.size() / static_cast<uint64_t>(shape[0]);
  shape[0] = 1;
  return Array::ByRows(shape, size,
                       [=](uint64_t /*first*/, size_t /*count*/, double* out) { batch.Fill(index * size, size, out); });
}

}  // namespace

double RoundMantissa(double x, int bits, bool truncates) {
  int exponent = 0;
  const double scaled = std::ldexp(std::frexp(x, &exponent), bits + 1);
  return std::ldexp(truncates ? std::trunc(scaled) : std::nearbyint(scaled), exponent - bits - 1);
}

Array ConvolveBackNarrowly(const Array& input, const Array& gradient, const Window& window, const Shape& filters,
                           DType type) {
  const uint64_t size = ConvolveBackToFilters(input, gradient, window, filters).size();
  const int bits = Info(type).precision_bits - 1;
  return Array::ByRows(filters, size, [=](uint64_t /*first*/, size_t /*count*/, double* out) {
    std::vector<double> term(size);
    for (uint64_t sample = 0; sample < static_cast<uint64_t>(input.Length(0)); ++sample) {
      ConvolveBackToFilters(BatchOfOne(input, sample), BatchOfOne(gradient, sample), window, filters)
          .Fill(0, size, term.data());
      for (size_t i = 0; i < size; ++i) out[i] = RoundMantissa(out[i] + term[i], bits, false);
    }
  });
}

}  // namespace opdiff::replay
