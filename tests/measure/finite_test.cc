#include <gtest/gtest.h>

#include <cmath>

#include "measure/accumulator.h"
#include "measure/oracle.h"

namespace opdiff {
namespace {

using enum DType;

Metrics CheckRandom(DType target_dtype, DType golden_dtype, size_t count, long double magnitude) {
  const Values golden = RandomValues(count, magnitude, count);
  return CheckAgainstOracle(MakeArray(target_dtype, Perturbed(golden, 1)), MakeArray(golden_dtype, golden));
}

TEST(Finite, ACaseWorkedByHand) {
  const Metrics metrics = CheckAgainstOracle(MakeArray(kFloat16, {4, 3, 12}), MakeArray(kFloat32, {3, 4, 12}));
  EXPECT_EQ(metrics.differing, 2U);
  EXPECT_EQ(metrics.target_norm, 13);
  EXPECT_EQ(metrics.golden_norm, 13);
  EXPECT_DOUBLE_EQ(metrics.distance, std::sqrt(2.0));
  EXPECT_DOUBLE_EQ(metrics.cosine, 168.0 / 169);
  EXPECT_EQ(metrics.max_absolute_error, 1);
  EXPECT_EQ(metrics.max_relative_error, 1.0F / 3);
  EXPECT_EQ(metrics.within_thousandth, 1U);
}

TEST(Finite, EmptyTensorsAreIdentical) {
  const Metrics metrics = CheckAgainstOracle(MakeArray(kFloat32, {}), MakeArray(kComplex64, {}));
  EXPECT_TRUE(metrics.Identical());
  EXPECT_EQ(metrics.RelativeError(), 0);
  EXPECT_TRUE(std::isnan(metrics.cosine));
}

TEST(Finite, ATensorHasCosineOneWithItself) {
  const Array array = MakeArray(kFloat32, RandomValues(10000, 3, 1));
  const Metrics metrics = CheckAgainstOracle(array, array);
  EXPECT_TRUE(metrics.Identical());
  EXPECT_EQ(metrics.cosine, 1);
}

TEST(Finite, ZerosOfEitherSignAreEqual) {
  for (const DType dtype : {kFloat32, kFloat64, kComplex64}) {
    EXPECT_TRUE(CheckAgainstOracle(MakeArray(dtype, {0.0, -0.0}), MakeArray(dtype, {-0.0, 0.0})).Identical());
  }
}

TEST(Finite, EveryPatternOfEverySmallFloat) {
  for (const DType dtype :
       {kFloat16, kBFloat16, kFloat8E4M3FN, kFloat8E4M3FNUZ, kFloat8E5M2, kFloat8E5M2FNUZ, kFloat8E8M0FNU, kHiFloat8}) {
    const Array patterns = EveryPattern(dtype);
    // One partner for each path: float32 lanes, float64 lanes and long double.
    for (const DType exact : {kFloat32, kFloat64, kComplex64}) {
      EXPECT_TRUE(CheckAgainstOracle(patterns, MakeArray(exact, patterns.values)).Identical()) << Name(dtype);
    }
  }
}

TEST(Finite, EveryTailLength) {
  // e8m0 has no zero, so padding its stored bytes would show.
  for (const DType dtype : {kFloat32, kFloat16, kBFloat16, kFloat8E8M0FNU, kFloat64, kInt16}) {
    for (size_t tail = 0; tail <= 4 * kKernelStep; ++tail) {
      EXPECT_EQ(CheckRandom(dtype, kFloat32, tail, 100).elements, tail);
    }
  }
  for (size_t tail = 0; tail <= kKernelStep + 1; ++tail) CheckRandom(kFloat32, kFloat64, kBatchElements - 1 + tail, 1);
}

TEST(Finite, OneDifferenceIsFoundInAnyLane) {
  const Values golden(3 * kKernelStep - 1, 2);
  for (const DType dtype : {kBFloat16, kFloat32, kFloat64}) {
    for (size_t place = 0; place < golden.size(); ++place) {
      Values target = golden;
      target[place] = -1;
      EXPECT_EQ(CheckAgainstOracle(MakeArray(dtype, target), MakeArray(dtype, golden)).max_relative_error, 1.5);
    }
  }
}

TEST(Finite, EveryPairOfDTypes) {
  for (size_t pair = 0; pair < kDTypeCount * kDTypeCount; ++pair) {
    const auto target_dtype = static_cast<DType>(pair / kDTypeCount);
    const auto golden_dtype = static_cast<DType>(pair % kDTypeCount);
    EXPECT_GT(CheckRandom(target_dtype, golden_dtype, 301, 100).golden_norm, 0);
  }
}

TEST(Finite, SeveralBlocksOfUnequalWidth) {
  EXPECT_GT(CheckRandom(kBFloat16, kFloat32, 70001, 1).cosine, 0.999);
  EXPECT_GT(CheckRandom(kComplex128, kInt8, 20001, 100).cosine, 0.5);
}

TEST(Finite, Float32OfAnyMagnitude) {
  for (int exponent = -40; exponent <= 35; exponent += 5) {
    EXPECT_NEAR(CheckRandom(kFloat32, kFloat32, 5000, std::pow(10.0L, exponent)).RelativeError(), 0.005, 0.001);
  }
}

TEST(Finite, Float64OfAnyMagnitude) {
  for (int exponent = -300; exponent <= 300; exponent += 5) {
    EXPECT_NEAR(CheckRandom(kFloat64, kFloat64, 500, std::pow(10.0L, exponent)).RelativeError(), 0.005, 0.001);
  }
}

TEST(Finite, OneTinyQuantityBesideOrdinaryOnes) {
  const Array ordinary = MakeArray(kFloat64, {1, 0});
  const Array tiny = MakeArray(kFloat64, {1e-200, 0});
  EXPECT_EQ(CheckAgainstOracle(tiny, ordinary).target_norm, 1e-200);
  EXPECT_EQ(CheckAgainstOracle(ordinary, tiny).golden_norm, 1e-200);
  EXPECT_EQ(CheckAgainstOracle(MakeArray(kFloat64, {1, 1e-200}), ordinary).distance, 1e-200);
}

TEST(Finite, DifferencesDoNotWrapOrOverflowInTheStoredType) {
  EXPECT_EQ(CheckAgainstOracle(MakeArray(kUInt8, {1}), MakeArray(kUInt8, {2})).max_absolute_error, 1);
  EXPECT_EQ(CheckAgainstOracle(MakeArray(kFloat16, {60000}), MakeArray(kFloat16, {-60000})).distance, 120000);
  EXPECT_EQ(CheckAgainstOracle(MakeArray(kFloat32, {0x1p127}), MakeArray(kFloat32, {-0x1p127})).distance, 0x1p128);
}

TEST(Finite, RelativeErrorCanOverflow) {
  EXPECT_TRUE(
      std::isinf(CheckAgainstOracle(MakeArray(kFloat32, {1e30}), MakeArray(kFloat32, {1e-30})).max_relative_error));
  EXPECT_TRUE(
      std::isinf(CheckAgainstOracle(MakeArray(kFloat64, {1e308}), MakeArray(kFloat64, {-1e308})).max_relative_error));
}

TEST(Finite, AZeroGoldenIsShiftedByTheWorkingEpsilon) {
  const Array zeros = MakeArray(kFloat32, {0, 0, 0});
  const Values target = {0x1p-10, 1e-12, 0};
  const Metrics narrow = CheckAgainstOracle(MakeArray(kFloat32, target), zeros);
  EXPECT_EQ(narrow.max_relative_error, 0x1p13);
  EXPECT_EQ(narrow.within_thousandth, 2U);
  EXPECT_TRUE(std::isnan(narrow.cosine));
  for (const DType dtype : {kFloat64, kComplex128}) {
    const Metrics wide = CheckAgainstOracle(MakeArray(dtype, target), zeros);
    EXPECT_EQ(wide.max_relative_error, 0x1p42);
    EXPECT_EQ(wide.within_thousandth, 1U);
  }
}

TEST(Finite, AnErrorAtAThresholdIsNotWithinIt) {
  for (const DType dtype : {kFloat32, kInt32, kComplex64}) {
    const Metrics metrics =
        CheckAgainstOracle(MakeArray(dtype, {10009, 10010, 10049, 10050}), MakeArray(dtype, Values(4, 10000)));
    EXPECT_EQ(metrics.within_thousandth, 1U);
    EXPECT_EQ(metrics.within_five_thousandths, 3U);
  }
}

TEST(Finite, TheExtremesOfEveryNarrowInteger) {
  for (const DType dtype : {kInt8, kInt16, kInt32, kUInt8, kUInt16, kUInt32}) {
    const long double range = std::exp2(8.0L * SizeOf(dtype));
    const long double lowest = Info(dtype).kind == NumberKind::kSigned ? -range / 2 : 0;
    const Values extremes = {lowest, lowest + range - 1};
    EXPECT_TRUE(CheckAgainstOracle(MakeArray(dtype, extremes), MakeArray(kFloat64, extremes)).Identical());
  }
}

TEST(Finite, AnyByteButZeroIsTrue) {
  const Array odd_bytes{kBool, std::string("\x00\x01\x02\xff", 4), {0, 1, 1, 1}};
  EXPECT_TRUE(CheckAgainstOracle(odd_bytes, MakeArray(kBool, odd_bytes.values)).Identical());
}

TEST(Finite, WideIntegersAreExact) {
  for (const long double base : {0x1p53L - 1, 0x1p53L, -0x1p53L - 1, 0x1p63L - 2, -0x1p63L}) {
    const Metrics metrics = CheckAgainstOracle(MakeArray(kInt64, {7, base + 1}), MakeArray(kInt64, {7, base}));
    EXPECT_EQ(metrics.differing, 1U);
    EXPECT_EQ(metrics.distance, 1);
  }
  const Array largest = MakeArray(kUInt64, {0x1p64L - 1});
  EXPECT_EQ(CheckAgainstOracle(largest, MakeArray(kUInt64, {0x1p64L - 2})).distance, 1);
  EXPECT_EQ(CheckAgainstOracle(MakeArray(kFloat32, {0x1p64L}), largest).distance, 1);
  EXPECT_EQ(CheckAgainstOracle(largest, MakeArray(kInt64, {-1})).distance, 0x1p64);
  EXPECT_GT(CheckRandom(kInt64, kInt64, 5000, 9e18L).differing, 0U);
}

TEST(Finite, ComplexNumbersKeepBothParts) {
  const Metrics shifted = CheckAgainstOracle(MakeArray(kComplex64, {{4, 6}}), MakeArray(kComplex32, {{1, 2}}));
  EXPECT_EQ(shifted.max_absolute_error, 5);
  const Metrics turned = CheckAgainstOracle(MakeArray(kComplex64, {{-2, 1}}), MakeArray(kComplex128, {{1, 2}}));
  EXPECT_EQ(turned.cosine, 0);
  const Metrics against_real = CheckAgainstOracle(MakeArray(kComplex64, {{3, 4}}), MakeArray(kFloat32, {3}));
  EXPECT_EQ(against_real.distance, 4);
  EXPECT_DOUBLE_EQ(against_real.cosine, 0.6);
  for (const long double magnitude : {1e-300L, 1e300L}) CheckRandom(kComplex128, kComplex128, 500, magnitude);
}

}  // namespace
}  // namespace opdiff
