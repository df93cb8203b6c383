// The loop behind a finding's pattern. Like kernel.cc, this is compiled once for each instruction set.
#if defined(OPDIFF_NOISE_LOOP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPDIFF_NOISE_LOOP_INL_H
#undef OPDIFF_NOISE_LOOP_INL_H
#else
#define OPDIFF_NOISE_LOOP_INL_H
#endif

#include <hwy/highway.h>

#include <bit>

#include "measure/lanes-inl.h"
#include "measure/sums.h"

HWY_BEFORE_NAMESPACE();
namespace opdiff::HWY_NAMESPACE {

class FitLanes {
 public:
  HWY_INLINE FitLanes()
      : error_(hn::Zero(Tag<double>())), error_squared_(error_), correlation_(error_), reference_squared_(error_) {}

  HWY_INLINE void Add(Doubles error, Doubles reference) {
    error_ = hn::Add(error_, error);
    error_squared_ = hn::MulAdd(error, error, error_squared_);
    correlation_ = hn::MulAdd(error, reference, correlation_);
    reference_squared_ = hn::MulAdd(reference, reference, reference_squared_);
  }

  HWY_INLINE FitSums Total(uint64_t count) const {
    return {static_cast<double>(count), SumOf(error_), SumOf(error_squared_), SumOf(correlation_),
            SumOf(reference_squared_)};
  }

 private:
  Doubles error_;
  Doubles error_squared_;
  Doubles correlation_;
  Doubles reference_squared_;
};

inline NoiseSums SortOutNoise(const double* actual, const double* reference, size_t count, double noise, double floor,
                              double* excess) {
  const Tag<double> wide;
  const auto zero = hn::Zero(wide);
  FitLanes all;
  FitLanes bad;
  Counter<double> bad_count;
  Counter<double> bad_zeros;
  auto bits = zero;
  auto least = zero;
  auto worst = zero;
  for (size_t i = 0; i < count; i += hn::Lanes(wide)) {
    const auto a = hn::LoadU(wide, actual + i);
    const auto r = hn::LoadU(wide, reference + i);
    const auto error = hn::Sub(a, r);
    const auto limit = hn::Mul(hn::Set(wide, noise), hn::Add(hn::Abs(r), hn::Set(wide, floor)));
    const auto is_bad = hn::Not(hn::Or(hn::Le(hn::Abs(error), limit), hn::Eq(a, r)));
    const auto bad_error = hn::IfThenElseZero(is_bad, error);
    all.Add(error, r);
    bad.Add(bad_error, hn::IfThenElseZero(is_bad, r));
    bad_count.Add(is_bad);
    bad_zeros.Add(hn::And(is_bad, hn::Eq(a, zero)));
    bits = hn::Or(bits, a);
    least = hn::Min(least, hn::Min(a, r));
    worst = hn::Max(worst, hn::Abs(bad_error));
    hn::StoreU(hn::Abs(bad_error), wide, excess + i);
  }
  NoiseSums sums{.all = all.Total(count),
                 .bad = bad.Total(bad_count.Total()),
                 .bad_zeros = bad_zeros.Total(),
                 .least = hn::GetLane(hn::MinOfLanes(wide, least)),
                 .worst = Largest<double>(worst)};
  HWY_ALIGN double lanes[hn::MaxLanes(Tag<double>())];
  hn::Store(bits, wide, lanes);
  for (const double lane : lanes) sums.actual_bits |= std::bit_cast<uint64_t>(lane);
  return sums;
}

}  // namespace opdiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
