// What all vector loops share. Like kernel.cc, this is compiled once for each instruction set.
#if defined(OPDIFF_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPDIFF_LANES_INL_H
#undef OPDIFF_LANES_INL_H
#else
#define OPDIFF_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <type_traits>

#include "measure/kernel.h"

HWY_BEFORE_NAMESPACE();
namespace opdiff::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename Real>
using Tag = hn::CappedTag<Real, kKernelStep>;
using Doubles = hn::Vec<Tag<double>>;

template <typename Real>
HWY_INLINE Doubles LoadAsDouble(const Real* values) {
  const Tag<double> wide;
  if constexpr (std::is_same_v<Real, double>) {
    return hn::LoadU(wide, values);
  } else {
    return hn::PromoteTo(wide, hn::LoadU(hn::Rebind<float, Tag<double>>(), values));
  }
}

// Counts true lanes.
template <typename Real>
class Counter {
 public:
  HWY_INLINE Counter() : lanes_(hn::Zero(Integers())) {}

  HWY_INLINE void Add(hn::Mask<Tag<Real>> mask) {
    if constexpr (HWY_TARGET == HWY_AVX3) {
      count_ += hn::CountTrue(Tag<Real>(), mask);  // Its masks are bits, so this leaves the vector units free.
    } else {
      lanes_ = hn::Sub(lanes_, hn::BitCast(Integers(), hn::VecFromMask(Tag<Real>(), mask)));  // A true lane is -1.
    }
  }
  HWY_INLINE uint64_t Total() const {
    return count_ + static_cast<uint64_t>(hn::GetLane(hn::SumOfLanes(Integers(), lanes_)));
  }

 private:
  using Integers = hn::RebindToSigned<Tag<Real>>;

  hn::Vec<Integers> lanes_;
  uint64_t count_ = 0;
};

template <typename Vector>
HWY_INLINE double SumOf(Vector lanes) {
  return hn::GetLane(hn::SumOfLanes(Tag<double>(), lanes));
}

template <typename Real>
HWY_INLINE double Largest(hn::Vec<Tag<Real>> lanes) {
  return hn::GetLane(hn::MaxOfLanes(Tag<Real>(), lanes));
}

}  // namespace opdiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
