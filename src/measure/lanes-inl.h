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
