// Arithmetic as kernels of a lower precision do it.
#include "diagnose/replay/narrowing.h"

#include <cmath>
#include <limits>

#include "diagnose/difference.h"

namespace opdiff::replay {
namespace {

Array BatchOfOne(const Array& batch, uint64_t index) {
  Shape shape = batch.shape();
  const uint64_t size = batch.size() / static_cast<uint64_t>(shape[0]);
  shape[0] = 1;
  return Array::ByRows(shape, size,
                       [=](uint64_t /*first*/, size_t /*count*/, double* out) { batch.Fill(index * size, size, out); });
}

double RoundTo(double x, DType type) {
  if (type == DType::kFloat16 && std::abs(x) < 0x1p-14) return std::nearbyint(x * 0x1p24) * 0x1p-24;
  return RoundMantissa(x, Info(type).precision_bits - 1, false);
}

bool IsFloatCast(double stored, double exact, DType type) {
  const double rounded = RoundTo(exact, type);
  const double largest = type == DType::kFloat16 ? kLargestFloat16 : std::ldexp(1 - UnitRoundoff(type), 128);
  // Some devices saturate where others overflow, and flush the subnormal numbers of float32.
  if (std::abs(rounded) > largest) return std::abs(stored) >= largest && (stored < 0) == (exact < 0);
  if (std::abs(exact) < std::numeric_limits<float>::min() && std::abs(stored) < std::numeric_limits<float>::min())
    return true;
  // PyTorch narrows a Python number to float32 first.
  return stored == rounded || stored == RoundTo(RoundTo(exact, DType::kFloat32), type);
}

}  // namespace

bool IsCast(double stored, double exact, DType type) {
  if (stored == exact || (std::isnan(stored) && std::isnan(exact))) return true;
  if (type == DType::kBool) return (stored != 0) == (exact != 0);
  if (IsExact(type)) {
    const bool is_signed = Info(type).kind == NumberKind::kSigned;
    const double end = std::ldexp(is_signed ? 0.5 : 1.0, static_cast<int>(8 * SizeOf(type)));
    Require(exact >= (is_signed ? -end : 0) && exact <= end - 1);
    return stored == std::trunc(exact);
  }
  if (type == DType::kFloat64 || !std::isfinite(exact)) return false;
  Require(SizeOf(type) > 1);
  return IsFloatCast(stored, exact, type);
}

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
