// Highway includes this file once for each instruction set. We choose among them ourselves, because Highway's
// dispatcher needs its shared library, and loading that adds 6 ms to every start.

#include "measure/kernel.h"

#include <cmath>
#include <limits>
#include <type_traits>

#include "tensor/decode.h"

// The x86-64 levels that we test for do not promise AES.
#define HWY_DISABLE_PCLMUL_AES
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "measure/kernel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "measure/extra_loops-inl.h"
#include "measure/lanes-inl.h"
#include "measure/matrix_loops-inl.h"
#include "measure/noise_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace opdiff::HWY_NAMESPACE {
namespace {

// Sums are float64 whatever the input: in float32, squares of gradients near 1e-25 vanish and those near 1e19 overflow.
template <typename Real, bool kRelative>
Sums<double> Sum(const Real* target, const Real* golden, size_t count) {
  const Tag<Real> tag;
  const Tag<double> wide;
  constexpr size_t kLanes = hn::MaxLanes(Tag<Real>());
  constexpr size_t kWideLanes = hn::MaxLanes(Tag<double>());
  const auto epsilon = hn::Set(tag, std::numeric_limits<Real>::epsilon());
  const auto thousandth = hn::Set(tag, static_cast<Real>(kThousandth));
  const auto five_thousandths = hn::Set(tag, static_cast<Real>(kFiveThousandths));
  auto dot = hn::Zero(wide);
  auto target_squares = hn::Zero(wide);
  auto golden_squares = hn::Zero(wide);
  auto difference_squares = hn::Zero(wide);
  auto max_absolute = hn::Zero(wide);
  auto max_relative = hn::Zero(tag);
  auto target_magnitude = hn::Zero(tag);
  auto golden_magnitude = hn::Zero(tag);
  Counter<Real> equal;
  Counter<Real> within_thousandth;
  Counter<Real> within_five_thousandths;

  for (size_t i = 0; i < count; i += kLanes) {
    const auto t = hn::LoadU(tag, target + i);
    const auto g = hn::LoadU(tag, golden + i);
    target_magnitude = hn::Max(target_magnitude, hn::Abs(t));
    golden_magnitude = hn::Max(golden_magnitude, hn::Abs(g));
    equal.Add(hn::Eq(t, g));
    if (kRelative) {
      const auto shift = hn::IfThenElseZero(hn::Eq(g, hn::Zero(tag)), epsilon);
      const auto divisor = hn::Add(g, shift);
      const auto relative = hn::Abs(hn::Div(hn::Sub(hn::Add(t, shift), divisor), divisor));
      max_relative = hn::Max(max_relative, relative);
      within_thousandth.Add(hn::Lt(relative, thousandth));
      within_five_thousandths.Add(hn::Lt(relative, five_thousandths));
    }

#pragma GCC unroll 2
    for (size_t part = 0; part < kLanes; part += kWideLanes) {
      const auto wide_t = LoadAsDouble(target + i + part);
      const auto wide_g = LoadAsDouble(golden + i + part);
      const auto difference = hn::Sub(wide_t, wide_g);
      dot = hn::MulAdd(wide_t, wide_g, dot);
      target_squares = hn::MulAdd(wide_t, wide_t, target_squares);
      golden_squares = hn::MulAdd(wide_g, wide_g, golden_squares);
      difference_squares = hn::MulAdd(difference, difference, difference_squares);
      max_absolute = hn::Max(max_absolute, hn::Abs(difference));
    }
  }
  return {
      .dot = SumOf(dot),
      .target_squares = SumOf(target_squares),
      .golden_squares = SumOf(golden_squares),
      .difference_squares = SumOf(difference_squares),
      .max_absolute_error = Largest<double>(max_absolute),
      .max_relative_error = Largest<Real>(max_relative),
      .differing = count - equal.Total(),
      .beyond_thousandth = kRelative ? count - within_thousandth.Total() : 0,
      .beyond_five_thousandths = kRelative ? count - within_five_thousandths.Total() : 0,
      .magnitudes = {Largest<Real>(target_magnitude), Largest<Real>(golden_magnitude)},
  };
}

template <typename Real>
RowExtremes Extremes(const Real* target, const Real* golden, size_t count) {
  const Tag<Real> tag;
  constexpr size_t kLanes = hn::MaxLanes(Tag<Real>());
  if (count < kLanes) {
    RowExtremes row;
    for (size_t i = 0; i < count; ++i)
      row = {std::max<double>(row.error, std::abs(target[i] - golden[i])),
             std::max<double>(row.magnitude, std::abs(golden[i]))};
    return row;
  }
  auto error = hn::Zero(tag);
  auto magnitude = hn::Zero(tag);
  for (size_t i = 0; i < count; i += kLanes) {
    // The last vector may overlap the one before, which changes no maximum.
    const size_t at = std::min(i, count - kLanes);
    const auto g = hn::LoadU(tag, golden + at);
    error = hn::Max(error, hn::Abs(hn::Sub(hn::LoadU(tag, target + at), g)));
    magnitude = hn::Max(magnitude, hn::Abs(g));
  }
  return {Largest<Real>(error), Largest<Real>(magnitude)};
}

// The greatest Real that is at most `limit`.
template <typename Real>
Real RoundDown(double limit) {
  const auto nearest = static_cast<Real>(limit);
  return nearest <= limit ? nearest : std::nextafter(nearest, std::numeric_limits<Real>::lowest());
}

template <typename Real>
Scrubbed Scrub(const Real* target, const Real* golden, size_t count, bool skip_masks, Real* target_out,
               Real* golden_out) {
  const Tag<Real> tag;
  const auto infinity = hn::Set(tag, std::numeric_limits<Real>::infinity());
  // No value is at most NaN.
  const auto surely = hn::Set(tag, skip_masks ? RoundDown<Real>(kSurelyMask) : std::numeric_limits<Real>::quiet_NaN());
  const auto possibly = hn::Set(tag, RoundDown<Real>(kPossiblyMask));
  Counter<Real> target_fine;
  Counter<Real> golden_fine;
  Counter<Real> mismatches;
  Counter<Real> masks;
  auto target_magnitude = hn::Zero(tag);
  auto golden_magnitude = hn::Zero(tag);

  for (size_t i = 0; i < count; i += hn::Lanes(tag)) {
    const auto t = hn::LoadU(tag, target + i);
    const auto g = hn::LoadU(tag, golden + i);
    const auto masked =
        hn::Or(hn::And(hn::Le(t, surely), hn::Le(g, possibly)), hn::And(hn::Le(g, surely), hn::Le(t, possibly)));
    const auto t_fine = hn::Or(hn::Lt(hn::Abs(t), infinity), masked);
    const auto g_fine = hn::Or(hn::Lt(hn::Abs(g), infinity), masked);
    const auto both_fine = hn::And(t_fine, g_fine);
    const auto not_both_nan = hn::Or(hn::Eq(t, t), hn::Eq(g, g));
    target_fine.Add(t_fine);
    golden_fine.Add(g_fine);
    mismatches.Add(hn::AndNot(hn::Or(both_fine, hn::Eq(t, g)), not_both_nan));
    masks.Add(masked);
    target_magnitude = hn::Max(target_magnitude, hn::IfThenElseZero(hn::AndNot(masked, t_fine), hn::Abs(t)));
    golden_magnitude = hn::Max(golden_magnitude, hn::IfThenElseZero(hn::AndNot(masked, g_fine), hn::Abs(g)));
    const auto kept = hn::AndNot(masked, both_fine);
    hn::StoreU(hn::IfThenElseZero(kept, t), tag, target_out + i);
    hn::StoreU(hn::IfThenElseZero(kept, g), tag, golden_out + i);
  }
  return {
      .target_nonfinite = count - target_fine.Total(),
      .golden_nonfinite = count - golden_fine.Total(),
      .nonfinite_mismatches = mismatches.Total(),
      .masked = masks.Total(),
      .magnitudes = {Largest<Real>(target_magnitude), Largest<Real>(golden_magnitude)},
  };
}

using Halves = hn::Rebind<uint16_t, Tag<float>>;
using Words = hn::RebindToUnsigned<Tag<float>>;

HWY_INLINE hn::Vec<Halves> LoadHalves(const std::byte* stored, size_t index) {
  return hn::LoadU(Halves(), reinterpret_cast<const uint16_t*>(stored) + index);
}

void WidenFloat16(const std::byte* stored, size_t count, float* out) {
  const Tag<float> tag;
#pragma GCC unroll 4
  for (size_t i = 0; i < count; i += hn::Lanes(tag)) {
    const auto halves = LoadHalves(stored, i);
    auto values = hn::PromoteTo(tag, hn::BitCast(hn::Rebind<hwy::float16_t, Tag<float>>(), halves));
    if constexpr (HWY_TARGET != HWY_AVX3 && HWY_TARGET != HWY_AVX2 && HWY_TARGET != HWY_NEON) {
      // Where it has no instruction for this, Highway 1.0.3 turns infinities and NaNs into finite numbers.
      const auto exponent = hn::Set(Words(), 0x7c00);
      const auto special = hn::Eq(hn::And(hn::PromoteTo(Words(), halves), exponent), exponent);
      values = hn::Or(values, hn::BitCast(tag, hn::IfThenElseZero(special, hn::Set(Words(), 0x7f800000))));
    }
    hn::StoreU(values, tag, out + i);
  }
}

void WidenBFloat16(const std::byte* stored, size_t count, float* out) {
  const Tag<float> tag;
#pragma GCC unroll 4
  for (size_t i = 0; i < count; i += hn::Lanes(tag)) {
    hn::StoreU(hn::BitCast(tag, hn::ShiftLeft<16>(hn::PromoteTo(Words(), LoadHalves(stored, i)))), tag, out + i);
  }
}

void WidenFloat32(const float* values, size_t count, double* out) {
  const Tag<double> wide;
  for (size_t i = 0; i < count; i += hn::Lanes(wide)) hn::StoreU(LoadAsDouble(values + i), wide, out + i);
}

template <typename Stored, bool kIsBool = false>
void WidenThroughInt32(const std::byte* stored, size_t count, double* out) {
  const Tag<double> wide;
  const hn::Rebind<int32_t, Tag<double>> words;
  for (size_t i = 0; i < count; i += hn::Lanes(wide)) {
    const auto loaded = hn::LoadU(hn::Rebind<Stored, Tag<double>>(), reinterpret_cast<const Stored*>(stored) + i);
    if constexpr (std::is_same_v<Stored, int32_t>) {
      hn::StoreU(hn::PromoteTo(wide, loaded), wide, out + i);
    } else {
      const auto values = hn::PromoteTo(words, loaded);
      hn::StoreU(hn::PromoteTo(wide, kIsBool ? hn::Min(values, hn::Set(words, 1)) : values), wide, out + i);
    }
  }
}

void WidenIntegers(DType dtype, const std::byte* stored, size_t count, double* out) {
  switch (dtype) {
    case DType::kBool:
      return WidenThroughInt32<uint8_t, true>(stored, count, out);
    case DType::kInt8:
      return WidenThroughInt32<int8_t>(stored, count, out);
    case DType::kUInt8:
      return WidenThroughInt32<uint8_t>(stored, count, out);
    case DType::kInt16:
      return WidenThroughInt32<int16_t>(stored, count, out);
    case DType::kUInt16:
      return WidenThroughInt32<uint16_t>(stored, count, out);
    case DType::kInt32:
      return WidenThroughInt32<int32_t>(stored, count, out);
    default:
      return Decode(dtype, stored, count, out);
  }
}

template <typename Real>
constexpr KernelLoops<Real> kLoops = {Sum<Real, true>, Sum<Real, false>, Scrub<Real>,        Extremes<Real>,
                                      SumErrors<Real>, SumSpreads<Real>, SumDivergence<Real>};

constexpr Kernel kKernel = {
    .name = HWY_TARGET == HWY_AVX3   ? "AVX-512"
            : HWY_TARGET == HWY_AVX2 ? "AVX2"
            : HWY_TARGET == HWY_NEON ? "NEON"
                                     : "baseline",
    .float32 = kLoops<float>,
    .float64 = kLoops<double>,
    .matrices = {AddMatrixProduct<false>, AddMatrixProduct<true>},
    .sort_out_noise = SortOutNoise,
    .widen_float16 = WidenFloat16,
    .widen_bfloat16 = WidenBFloat16,
    .widen_float32 = WidenFloat32,
    .widen_integers = WidenIntegers,
};

}  // namespace
}  // namespace opdiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdiff {
namespace {

// Older Clang does not know the levels by name, so there we ask for the features that stand for them.
#if defined(__clang__) && __clang_major__ < 19
#define OPDIFF_HAS_V3 \
  (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"))
#define OPDIFF_HAS_V4 (OPDIFF_HAS_V3 && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
#else
#define OPDIFF_HAS_V3 __builtin_cpu_supports("x86-64-v3")
#define OPDIFF_HAS_V4 __builtin_cpu_supports("x86-64-v4")
#endif

struct KernelTable {
  std::vector<Kernel> supported;
  std::vector<std::string_view> unsupported;

  void Add(const Kernel& kernel, bool runs_here) {
    if (runs_here) {
      supported.push_back(kernel);
    } else {
      unsupported.push_back(kernel.name);
    }
  }
};

const KernelTable& Kernels() {
  static const KernelTable kTable = [] {
    KernelTable table;
#if HWY_ARCH_X86
    __builtin_cpu_init();  // We may be called before the constructor that does this.
#endif
#if (HWY_TARGETS & HWY_AVX3) && HWY_STATIC_TARGET != HWY_AVX3
    table.Add(N_AVX3::kKernel, OPDIFF_HAS_V4);
#endif
#if (HWY_TARGETS & HWY_AVX2) && HWY_STATIC_TARGET != HWY_AVX2
    table.Add(N_AVX2::kKernel, OPDIFF_HAS_V3);
#endif
    table.Add(HWY_STATIC_DISPATCH(kKernel), true);
    return table;
  }();
  return kTable;
}

}  // namespace

std::span<const Kernel> SupportedKernels() { return Kernels().supported; }

std::vector<std::string_view> UnsupportedKernelNames() { return Kernels().unsupported; }

}  // namespace opdiff
#endif  // HWY_ONCE
