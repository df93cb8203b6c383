#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "measure/accumulator.h"
#include "measure/oracle.h"

namespace opdiff {
namespace {

using enum DType;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kLowestFloat = std::numeric_limits<float>::lowest();

TEST(Nonfinite, EveryKindAgainstEveryKindAtEveryPlace) {
  const Values kinds = {kNan, kInf, -kInf, 1};
  const Values ordinary = RandomValues(2 * kKernelStep + 3, 10, 1);
  for (const DType dtype : {kFloat8E5M2, kFloat16, kBFloat16, kFloat32, kFloat64, kComplex64}) {
    for (size_t pair = 0; pair < kinds.size() * kinds.size(); ++pair) {
      const size_t t = pair / kinds.size();
      const size_t g = pair % kinds.size();
      for (size_t place = 0; place < ordinary.size(); ++place) {
        Values target = Perturbed(ordinary, 2);
        Values golden = ordinary;
        target[place] = kinds[t];
        golden[place] = kinds[g];
        EXPECT_EQ(CheckAgainstOracle(MakeArray(dtype, target), MakeArray(dtype, golden)).nonfinite_mismatches,
                  t == g ? 0U : 1U);
      }
    }
  }
}

TEST(Nonfinite, APlaceIsZeroOnBothSides) {
  const Metrics metrics = CheckAgainstOracle(MakeArray(kFloat32, {kNan, 3, 50}), MakeArray(kFloat32, {70, 4, kInf}));
  EXPECT_EQ(metrics.target_norm, 3);
  EXPECT_EQ(metrics.golden_norm, 4);
  EXPECT_EQ(metrics.differing, 1U);
  EXPECT_EQ(metrics.within_thousandth, 2U);
  EXPECT_EQ(metrics.nonfinite_mismatches, 2U);
}

TEST(Nonfinite, NansOfEitherSignAreAlike) {
  const Metrics metrics =
      CheckAgainstOracle(MakeArray(kFloat32, Values(9000, kNan)), MakeArray(kFloat32, Values(9000, -kNan)));
  EXPECT_TRUE(metrics.Identical());
  EXPECT_EQ(metrics.target_nonfinite, 9000U);
}

TEST(Nonfinite, EitherPartOfAComplexNumberCounts) {
  const Array target = MakeArray(kComplex64, {{1, kNan}, {1, kInf}, {1, kInf}, {1, kInf}, {kInf, 0}, {1, kNan}});
  const Array golden = MakeArray(kComplex64, {{kNan, 1}, {1, kInf}, {1, -kInf}, {kInf, 1}, {kInf, 0}, {1, 1}});
  const Metrics metrics = CheckAgainstOracle(target, golden);
  EXPECT_EQ(metrics.target_nonfinite, 6U);
  EXPECT_EQ(metrics.nonfinite_mismatches, 3U);
}

TEST(Nonfinite, IsCountedOnceBesideValuesThatNeedLongDouble) {
  const Array target = MakeArray(kFloat64, {kNan, 1e300, -kInf, kInf});
  EXPECT_EQ(CheckAgainstOracle(target, MakeArray(kFloat64, {kNan, 2e300, -1e308, 0}), true).target_nonfinite, 2U);
  EXPECT_EQ(CheckAgainstOracle(target, MakeArray(kInt64, {0, 0x1p60L + 1, 0, 0})).target_nonfinite, 3U);
}

TEST(Nonfinite, DirtyAndCleanBatchesAlternate) {
  Values golden = RandomValues(7 * kBatchElements + 5, 1, 1);
  Values target = Perturbed(golden, 2);
  target[kBatchElements - 1] = kNan;
  golden[kBatchElements] = kInf;
  target[4 * kBatchElements] = golden[4 * kBatchElements] = kLowestFloat;
  target.back() = -kInf;
  for (const DType dtype : {kBFloat16, kFloat32, kFloat64}) {
    const Metrics metrics = CheckAgainstOracle(MakeArray(dtype, target), MakeArray(kFloat32, golden), true);
    EXPECT_EQ(metrics.nonfinite_mismatches, 3U);
    EXPECT_EQ(metrics.masked, 1U);
  }
}

TEST(Masks, EachDTypesLowestValueIsSkippedOnlyOnRequest) {
  const Array target = MakeArray(kFloat16, {-65504, 3, -kInf});
  const Array golden = MakeArray(kFloat32, {kLowestFloat, 3, kLowestFloat});
  const Metrics skipped = CheckAgainstOracle(target, golden, true);
  EXPECT_TRUE(skipped.Identical());
  EXPECT_EQ(skipped.masked, 2U);
  EXPECT_EQ(skipped.target_nonfinite, 0U);
  EXPECT_EQ(skipped.golden_norm, 3);
  EXPECT_EQ(skipped.within_thousandth, 3U);
  const Metrics kept = CheckAgainstOracle(target, golden, false);
  EXPECT_EQ(kept.masked, 0U);
  EXPECT_EQ(kept.differing, 1U);
  EXPECT_EQ(kept.nonfinite_mismatches, 1U);
}

TEST(Masks, AMaskAgainstAnOrdinaryNumberIsAnError) {
  const Metrics metrics =
      CheckAgainstOracle(MakeArray(kFloat32, {-kInf, kLowestFloat}), MakeArray(kFloat32, {-2, -2}), true);
  EXPECT_EQ(metrics.masked, 0U);
  EXPECT_EQ(metrics.nonfinite_mismatches, 1U);
  EXPECT_EQ(metrics.differing, 1U);
}

TEST(Masks, EveryPairOfValuesAroundTheLimits) {
  Values edges = {kNan, kInf, -kInf, kLowestFloat, -kLowestFloat, 0};
  for (const double limit : {-1.5e38, -3e4}) {
    const auto narrow = static_cast<float>(limit);
    edges.insert(edges.end(), {limit, std::nextafter(limit, 0.0), narrow, std::nextafter(narrow, 0.0F),
                               std::nextafter(narrow, 2 * narrow)});
  }
  for (const DType dtype : {kFloat32, kFloat64, kComplex128}) {
    uint64_t masked = 0;
    for (const Element& t : edges) {
      for (const Element& g : edges) {
        masked += CheckAgainstOracle(MakeArray(dtype, {1, t}), MakeArray(dtype, {2, g}), true).masked;
      }
    }
    EXPECT_GT(masked, 0U);
  }
}

}  // namespace
}  // namespace opdiff
