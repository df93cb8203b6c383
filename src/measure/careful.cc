#include "measure/careful.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "tensor/decode.h"

namespace opdiff {
namespace {

constexpr size_t kChunkElements = 256;

template <typename Real>
struct Number {
  Real real;
  Real imaginary;

  bool operator==(const Number&) const = default;
  bool IsFinite() const { return std::isfinite(real) && std::isfinite(imaginary); }
  bool IsNan() const { return std::isnan(real) || std::isnan(imaginary); }
  bool IsAtMost(double limit) const { return imaginary == 0 && real <= limit; }
  Real Square() const { return real * real + imaginary * imaginary; }
  double Modulus() const { return static_cast<double>(imaginary == 0 ? std::abs(real) : std::sqrt(Square())); }
};

// A few elements, real or complex, decoded without loss.
template <typename Real>
class Chunk {
 public:
  Chunk(DType dtype, const std::byte* stored, size_t first, size_t count) : complex_(IsComplex(dtype)) {
    Decode(Info(dtype).part, stored + first * SizeOf(dtype), complex_ ? 2 * count : count, parts_.data());
  }

  Number<Real> operator[](size_t i) const {
    return complex_ ? Number<Real>{parts_[2 * i], parts_[2 * i + 1]} : Number<Real>{parts_[i], 0};
  }

 private:
  bool complex_;
  std::array<Real, 2 * kChunkElements> parts_;
};

template <typename Real>
bool IsMasked(const Number<Real>& t, const Number<Real>& g) {
  return (t.IsAtMost(kSurelyMask) && g.IsAtMost(kPossiblyMask)) ||
         (g.IsAtMost(kSurelyMask) && t.IsAtMost(kPossiblyMask));
}

// A complex number is NaN if either part is. Otherwise the same parts must be infinite, with the same signs.
template <typename Real>
bool NonfiniteAlike(const Number<Real>& t, const Number<Real>& g) {
  if (t.IsNan() || g.IsNan()) return t.IsNan() && g.IsNan();
  const auto alike = [](Real a, Real b) { return a == b || (std::isfinite(a) && std::isfinite(b)); };
  return alike(t.real, g.real) && alike(t.imaginary, g.imaginary);
}

template <typename Real>
double RelativeError(const Number<Real>& t, const Number<Real>& g, double absolute_error) {
  constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
  if (g == Number<Real>{0, 0}) {
    return Number<Real>{(static_cast<double>(t.real) + kEpsilon) - kEpsilon, t.imaginary}.Modulus() / kEpsilon;
  }
  // A complex modulus can overflow, and infinity over infinity would be NaN.
  return absolute_error / std::min(g.Modulus(), std::numeric_limits<double>::max());
}

template <typename Real>
void AddFinite(const Number<Real>& t, const Number<Real>& g, Sums<Real>& sums) {
  sums.dot += t.real * g.real + t.imaginary * g.imaginary;
  sums.target_squares += t.Square();
  sums.golden_squares += g.Square();
  sums.magnitudes.Add({t.Modulus(), g.Modulus()});
  if (t == g) return;
  const Number<Real> difference{t.real - g.real, t.imaginary - g.imaginary};
  const double absolute_error = difference.Modulus();
  const double relative_error = RelativeError(t, g, absolute_error);
  sums.difference_squares += difference.Square();
  sums.max_absolute_error = std::max(sums.max_absolute_error, absolute_error);
  sums.max_relative_error = std::max(sums.max_relative_error, relative_error);
  ++sums.differing;
  sums.beyond_thousandth += relative_error >= kThousandth ? 1 : 0;
  sums.beyond_five_thousandths += relative_error >= kFiveThousandths ? 1 : 0;
}

template <typename Real>
void AddNonfinite(const Number<Real>& t, const Number<Real>& g, Scrubbed& scrubbed) {
  scrubbed.target_nonfinite += t.IsFinite() ? 0 : 1;
  scrubbed.golden_nonfinite += g.IsFinite() ? 0 : 1;
  scrubbed.nonfinite_mismatches += NonfiniteAlike(t, g) ? 0 : 1;
  scrubbed.magnitudes.Add({t.IsFinite() ? t.Modulus() : 0, g.IsFinite() ? g.Modulus() : 0});
}

ErrorSums<long double> ErrorsOf(const Number<long double>& t, const Number<long double>& g) {
  const long double absolute = std::sqrt(Number<long double>{t.real - g.real, t.imaginary - g.imaginary}.Square());
  const long double divisor = std::sqrt(g.Square());
  if (!(divisor > kLeastDivisor)) return {absolute, 0, 0};
  const long double ratio = t.IsFinite() && std::isinf(divisor) ? 1 : absolute / divisor;
  return {absolute, ratio, static_cast<double>(ratio)};
}

Scatter ScatterOf(const Chunk<long double>& chunk, size_t count) {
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

template <typename Real>
Totals MeasureIn(DType target_dtype, const std::byte* target, DType golden_dtype, const std::byte* golden, size_t count,
                 bool skip_masks) {
  Totals totals;
  Sums<Real> sums;
  for (size_t first = 0; first < count; first += kChunkElements) {
    const size_t size = std::min(kChunkElements, count - first);
    const Chunk<Real> target_chunk(target_dtype, target, first, size);
    const Chunk<Real> golden_chunk(golden_dtype, golden, first, size);
    for (size_t i = 0; i < size; ++i) {
      const Number<Real> t = target_chunk[i];
      const Number<Real> g = golden_chunk[i];
      if (skip_masks && IsMasked(t, g)) {
        ++totals.scrubbed.masked;
      } else if (t.IsFinite() && g.IsFinite()) {
        AddFinite(t, g, sums);
      } else {
        AddNonfinite(t, g, totals.scrubbed);
      }
    }
  }
  totals.sums.Add(sums);
  return totals;
}

}  // namespace

Totals MeasureCarefully(DType target_dtype, const std::byte* target, DType golden_dtype, const std::byte* golden,
                        size_t count, bool skip_masks) {
  // Float64 holds the square of any float32, and is ten times as fast as long double.
  const auto is_narrow = [](DType dtype) { return !IsExact(dtype) && SizeOf(Info(dtype).part) <= sizeof(float); };
  const auto measure = is_narrow(target_dtype) && is_narrow(golden_dtype) ? MeasureIn<double> : MeasureIn<long double>;
  return measure(target_dtype, target, golden_dtype, golden, count, skip_masks);
}

ExtraTotals MeasureExtrasCarefully(DType target_dtype, const std::byte* target, DType golden_dtype,
                                   const std::byte* golden, size_t count) {
  ExtraTotals totals;
  for (size_t first = 0; first < count; first += kChunkElements) {
    const size_t size = std::min(kChunkElements, count - first);
    const Chunk<long double> target_chunk(target_dtype, target, first, size);
    const Chunk<long double> golden_chunk(golden_dtype, golden, first, size);
    for (size_t i = 0; i < size; ++i) totals.errors.Add(ErrorsOf(target_chunk[i], golden_chunk[i]));
    totals.target.Add(ScatterOf(target_chunk, size));
    totals.golden.Add(ScatterOf(golden_chunk, size));
  }
  return totals;
}

}  // namespace opdiff
