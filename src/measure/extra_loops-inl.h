// The loops behind ExtraMetrics. Like kernel.cc, this is compiled once for each instruction set.
#if defined(OPDIFF_EXTRA_LOOPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPDIFF_EXTRA_LOOPS_INL_H
#undef OPDIFF_EXTRA_LOOPS_INL_H
#else
#define OPDIFF_EXTRA_LOOPS_INL_H
#endif

#include <hwy/highway.h>

#include <numbers>

#include "measure/lanes-inl.h"
#include "measure/sums.h"

HWY_BEFORE_NAMESPACE();
namespace opdiff::HWY_NAMESPACE {

template <typename Real>
ErrorSums<double> SumErrors(const Real* target, const Real* golden, size_t count) {
  const Tag<double> wide;
  const auto one = hn::Set(wide, 1);
  const auto least_divisor = hn::Set(wide, kLeastDivisor);
  auto absolute = hn::Zero(wide);
  auto ratio = hn::Zero(wide);
  auto max_ratio = hn::Zero(wide);
  for (size_t i = 0; i < count; i += hn::Lanes(wide)) {
    const auto t = LoadAsDouble(target + i);
    const auto g = LoadAsDouble(golden + i);
    const auto error = hn::IfThenElseZero(hn::Gt(hn::Abs(g), least_divisor), hn::Abs(hn::Sub(hn::Div(t, g), one)));
    absolute = hn::Add(absolute, hn::Abs(hn::Sub(t, g)));
    ratio = hn::Add(ratio, error);
    max_ratio = hn::Max(max_ratio, error);
  }
  return {SumOf(absolute), SumOf(ratio), Largest<double>(max_ratio)};
}

template <typename Real>
class SpreadLanes {
 public:
  HWY_INLINE explicit SpreadLanes(const Real* values)
      : origin_(hn::Set(Tag<double>(), OriginOf(values[0]))),
        sum_(hn::Zero(Tag<double>())),
        squares_(sum_),
        least_(hn::Set(Tag<Real>(), values[0])),
        greatest_(least_) {}

  HWY_INLINE void Add(const Real* values) {
    const auto loaded = hn::LoadU(Tag<Real>(), values);
    least_ = hn::Min(least_, loaded);
    greatest_ = hn::Max(greatest_, loaded);
#pragma GCC unroll 2
    for (size_t part = 0; part < kLanes; part += kWideLanes) {
      const auto offset = hn::Sub(LoadAsDouble(values + part), origin_);
      sum_ = hn::Add(sum_, offset);
      squares_ = hn::MulAdd(offset, offset, squares_);
    }
  }

  HWY_INLINE OffsetSums<double> Total() const {
    return {hn::GetLane(origin_), SumOf(sum_), SumOf(squares_), hn::GetLane(hn::MinOfLanes(Tag<Real>(), least_)),
            Largest<Real>(greatest_)};
  }

 private:
  static constexpr size_t kLanes = hn::MaxLanes(Tag<Real>());
  static constexpr size_t kWideLanes = hn::MaxLanes(Tag<double>());

  Doubles origin_;
  Doubles sum_;
  Doubles squares_;
  hn::Vec<Tag<Real>> least_;
  hn::Vec<Tag<Real>> greatest_;
};

// Both sides share the loop, because one alone would wait on its own additions.
template <typename Real>
std::array<OffsetSums<double>, 2> SumSpreads(const Real* target, const Real* golden, size_t count) {
  SpreadLanes<Real> t(target);
  SpreadLanes<Real> g(golden);
  for (size_t i = 0; i < count; i += hn::Lanes(Tag<Real>())) {
    t.Add(target + i);
    g.Add(golden + i);
  }
  return {t.Total(), g.Total()};
}

inline constexpr double kSeriesReach = 0.2;

// 2 atanh(s) / s, within 1e-12 for |s| <= kSeriesReach.
template <typename Vector>
HWY_INLINE Vector AtanhSeries(Vector s) {
  const Tag<double> wide;
  const auto s2 = hn::Mul(s, s);
  const auto s4 = hn::Mul(s2, s2);
  const auto terms01 = hn::MulAdd(s2, hn::Set(wide, 2.0 / 3), hn::Set(wide, 2.0));
  const auto terms23 = hn::MulAdd(s2, hn::Set(wide, 2.0 / 7), hn::Set(wide, 2.0 / 5));
  const auto terms45 = hn::MulAdd(s2, hn::Set(wide, 2.0 / 11), hn::Set(wide, 2.0 / 9));
  const auto terms67 = hn::MulAdd(s2, hn::Set(wide, 2.0 / 15), hn::Set(wide, 2.0 / 13));
  return hn::MulAdd(hn::MulAdd(hn::MulAdd(terms67, s4, terms45), s4, terms23), s4, terms01);
}

template <typename Real>
HWY_INLINE Doubles LoadWeights(const Real* values, const UnitScale& scale) {
  const Tag<double> wide;
  const auto above = hn::MulSub(LoadAsDouble(values), hn::Set(wide, scale.power), hn::Set(wide, scale.least));
  return hn::Max(hn::Mul(above, hn::Set(wide, scale.factor)), hn::Set(wide, kLeastWeight));
}

// ln(p / q) takes one division, where a quotient and its logarithm would take two. The exponents give the k that brings
// p / (q 2^k) between 2/3 and 3/2, and the rest is 2 atanh(s), with s = (p - q 2^k) / (p + q 2^k).
//
// As one loop, each step's chain of dependent operations is longer than a core looks ahead, so it is cut into three.
// Where the sides are close, as nearly all are, k is 0 and the second is left out.
template <typename Real>
DivergenceSums<double> SumDivergence(const Real* target, const Real* golden, size_t count, UnitScale target_scale,
                                     UnitScale golden_scale) {
  constexpr size_t kStrip = 256;
  const Tag<double> wide;
  const hn::RebindToUnsigned<Tag<double>> bits;
  HWY_ALIGN double ps[kStrip];
  HWY_ALIGN double qs[kStrip];
  HWY_ALIGN double ss[kStrip];
  auto target_weight = hn::Zero(wide);
  auto golden_weight = hn::Zero(wide);
  auto weighted_powers = hn::Zero(wide);
  auto weighted_rests = hn::Zero(wide);
  for (size_t first = 0; first < count; first += kStrip) {
    const size_t size = std::min(kStrip, count - first);
    auto farthest = hn::Zero(wide);
    for (size_t i = 0; i < size; i += hn::Lanes(wide)) {
      const auto p = LoadWeights(target + first + i, target_scale);
      const auto q = LoadWeights(golden + first + i, golden_scale);
      target_weight = hn::Add(target_weight, p);
      golden_weight = hn::Add(golden_weight, q);
      hn::Store(p, wide, ps + i);
      hn::Store(q, wide, qs + i);
      const auto s = hn::Div(hn::Sub(p, q), hn::Add(p, q));
      farthest = hn::Max(farthest, hn::Abs(s));
      hn::Store(s, wide, ss + i);
    }
    const bool close = Largest<double>(farthest) <= kSeriesReach;
    for (size_t i = 0; !close && i < size; i += hn::Lanes(wide)) {
      const auto p = hn::Load(wide, ps + i);
      const auto q = hn::Load(wide, qs + i);
      const auto gap = hn::Sub(hn::BitCast(bits, p), hn::BitCast(bits, q));
      const auto biased_k = hn::ShiftRight<52>(hn::Add(gap, hn::BitCast(bits, hn::Set(wide, 1.5))));
      const auto k = hn::Sub(hn::Or(hn::BitCast(wide, biased_k), hn::Set(wide, 0x1p52)), hn::Set(wide, 0x1p52 + 1023));
      const auto power = hn::BitCast(wide, hn::ShiftLeft<52>(biased_k));
      weighted_powers = hn::MulAdd(p, k, weighted_powers);
      hn::Store(hn::Div(hn::NegMulAdd(q, power, p), hn::MulAdd(q, power, p)), wide, ss + i);
    }
    for (size_t i = 0; i < size; i += hn::Lanes(wide)) {
      const auto s = hn::Load(wide, ss + i);
      weighted_rests = hn::MulAdd(hn::Mul(hn::Load(wide, ps + i), s), AtanhSeries(s), weighted_rests);
    }
  }
  return {SumOf(target_weight), SumOf(golden_weight),
          SumOf(weighted_powers) * std::numbers::ln2 + SumOf(weighted_rests)};
}

}  // namespace opdiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
