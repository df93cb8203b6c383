#include "measure/careful.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "tensor/decode.h"

namespace opdiff {
namespace {

constexpr size_t kChunkElements = 256;

struct Number {
  long double real;
  long double imaginary;

  bool operator==(const Number&) const = default;
  bool IsFinite() const { return std::isfinite(real) && std::isfinite(imaginary); }
  bool IsNan() const { return std::isnan(real) || std::isnan(imaginary); }
  bool IsAtMost(double limit) const { return imaginary == 0 && real <= limit; }
  long double Square() const { return real * real + imaginary * imaginary; }
  double Modulus() const { return static_cast<double>(imaginary == 0 ? std::abs(real) : std::sqrt(Square())); }
};

// A few elements, real or complex, decoded without loss.
class Chunk {
 public:
  Chunk(DType dtype, const std::byte* stored, size_t first, size_t count) : complex_(IsComplex(dtype)) {
    Decode(Info(dtype).part, stored + first * SizeOf(dtype), complex_ ? 2 * count : count, parts_.data());
  }

  Number operator[](size_t i) const {
    return complex_ ? Number{parts_[2 * i], parts_[2 * i + 1]} : Number{parts_[i], 0};
  }

 private:
  bool complex_;
  std::array<long double, 2 * kChunkElements> parts_;
};

bool IsMasked(const Number& t, const Number& g) {
  return (t.IsAtMost(kSurelyMask) && g.IsAtMost(kPossiblyMask)) ||
         (g.IsAtMost(kSurelyMask) && t.IsAtMost(kPossiblyMask));
}

// A complex number is NaN if either part is. Otherwise the same parts must be infinite, with the same signs.
bool NonfiniteAlike(const Number& t, const Number& g) {
  if (t.IsNan() || g.IsNan()) return t.IsNan() && g.IsNan();
  const auto alike = [](long double a, long double b) { return a == b || (std::isfinite(a) && std::isfinite(b)); };
  return alike(t.real, g.real) && alike(t.imaginary, g.imaginary);
}

double RelativeError(const Number& t, const Number& g, double absolute_error) {
  constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
  if (g == Number{0, 0}) {
    return Number{(static_cast<double>(t.real) + kEpsilon) - kEpsilon, t.imaginary}.Modulus() / kEpsilon;
  }
  // A complex modulus can overflow, and infinity over infinity would be NaN.
  return absolute_error / std::min(g.Modulus(), std::numeric_limits<double>::max());
}

void AddFinite(const Number& t, const Number& g, Sums<long double>& sums) {
  sums.dot += t.real * g.real + t.imaginary * g.imaginary;
  sums.target_squares += t.Square();
  sums.golden_squares += g.Square();
  sums.magnitudes.Add({t.Modulus(), g.Modulus()});
  if (t == g) return;
  const Number difference{t.real - g.real, t.imaginary - g.imaginary};
  const double absolute_error = difference.Modulus();
  const double relative_error = RelativeError(t, g, absolute_error);
  sums.difference_squares += difference.Square();
  sums.max_absolute_error = std::max(sums.max_absolute_error, absolute_error);
  sums.max_relative_error = std::max(sums.max_relative_error, relative_error);
  ++sums.differing;
  sums.beyond_thousandth += relative_error >= kThousandth ? 1 : 0;
  sums.beyond_five_thousandths += relative_error >= kFiveThousandths ? 1 : 0;
}

void AddNonfinite(const Number& t, const Number& g, Scrubbed& scrubbed) {
  scrubbed.target_nonfinite += t.IsFinite() ? 0 : 1;
  scrubbed.golden_nonfinite += g.IsFinite() ? 0 : 1;
  scrubbed.nonfinite_mismatches += NonfiniteAlike(t, g) ? 0 : 1;
  scrubbed.magnitudes.Add({t.IsFinite() ? t.Modulus() : 0, g.IsFinite() ? g.Modulus() : 0});
}

ErrorSums<long double> ErrorsOf(const Number& t, const Number& g) {
  const long double absolute = std::sqrt(Number{t.real - g.real, t.imaginary - g.imaginary}.Square());
  const long double divisor = std::sqrt(g.Square());
  if (!(divisor > kLeastDivisor)) return {absolute, 0, 0};
  const long double ratio = t.IsFinite() && std::isinf(divisor) ? 1 : absolute / divisor;
  return {absolute, ratio, static_cast<double>(ratio)};
}

Scatter ScatterOf(const Chunk& chunk, size_t count) {
  const auto first = static_cast<double>(chunk[0].real);
  OffsetSums<long double> sums{.origin = OriginOf(chunk[0].real), .least = first, .greatest = first};
  for (size_t i = 0; i < count; ++i) {
    const long double offset = chunk[i].real - sums.origin;
    sums.sum += offset;
    sums.squares += offset * offset;
    sums.least = std::min(sums.least, static_cast<double>(chunk[i].real));
    sums.greatest = std::max(sums.greatest, static_cast<double>(chunk[i].real));
  }
  return {sums, count};
}

}  // namespace

Totals MeasureCarefully(DType target_dtype, const std::byte* target, DType golden_dtype, const std::byte* golden,
                        size_t count, bool skip_masks) {
  Totals totals;
  for (size_t first = 0; first < count; first += kChunkElements) {
    const size_t size = std::min(kChunkElements, count - first);
    const Chunk target_chunk(target_dtype, target, first, size);
    const Chunk golden_chunk(golden_dtype, golden, first, size);
    for (size_t i = 0; i < size; ++i) {
      const Number t = target_chunk[i];
      const Number g = golden_chunk[i];
      if (skip_masks && IsMasked(t, g)) {
        ++totals.scrubbed.masked;
      } else if (t.IsFinite() && g.IsFinite()) {
        AddFinite(t, g, totals.sums);
      } else {
        AddNonfinite(t, g, totals.scrubbed);
      }
    }
  }
  return totals;
}

ExtraTotals MeasureExtrasCarefully(DType target_dtype, const std::byte* target, DType golden_dtype,
                                   const std::byte* golden, size_t count) {
  ExtraTotals totals;
  for (size_t first = 0; first < count; first += kChunkElements) {
    const size_t size = std::min(kChunkElements, count - first);
    const Chunk target_chunk(target_dtype, target, first, size);
    const Chunk golden_chunk(golden_dtype, golden, first, size);
    for (size_t i = 0; i < size; ++i) totals.errors.Add(ErrorsOf(target_chunk[i], golden_chunk[i]));
    totals.target.Add(ScatterOf(target_chunk, size));
    totals.golden.Add(ScatterOf(golden_chunk, size));
  }
  return totals;
}

}  // namespace opdiff
