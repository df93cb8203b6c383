#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <limits>
#include <numbers>

#include "measure/accumulator.h"
#include "measure/measure.h"
#include "measure/oracle.h"

namespace opdiff {
namespace {

using enum DType;

constexpr MeasureOptions kAll{.error_sums = true, .moments = true, .divergence = true};
constexpr long double kInfinity = std::numeric_limits<long double>::infinity();
constexpr long double kNan = std::numeric_limits<long double>::quiet_NaN();

ExtraMetrics Check(DType dtype, const Values& target, const Values& golden) {
  return *CheckAgainstOracle(MakeArray(dtype, target), MakeArray(dtype, golden)).extra;
}

// Repeats a tensor, and counts the elements that are read.
class Repeated final : public Tensor {
 public:
  Repeated(TensorPtr once, int64_t times)
      : Tensor(once->dtype(), {times, static_cast<int64_t>(once->elements())}), once_(std::move(once)) {}

  void Read(uint64_t first, size_t count, std::byte* out) const override {
    read += count;
    for (size_t done = 0, size = 0; done < count; done += size) {
      const uint64_t start = (first + done) % once_->elements();
      size = std::min<uint64_t>(count - done, once_->elements() - start);
      once_->Read(start, size, out + done * SizeOf(dtype()));
    }
  }

  mutable std::atomic<uint64_t> read = 0;

 private:
  TensorPtr once_;
};

TEST(Extra, ACaseWorkedByHand) {
  const ExtraMetrics extra = Check(kFloat32, {1, 3, 5, 3}, {0, 4, 4, 4});
  EXPECT_EQ(extra.absolute_error_sum, 4);
  EXPECT_EQ(extra.ratio_error_sum, 0.75);
  EXPECT_EQ(extra.max_ratio_error, 0.25);
  EXPECT_EQ(extra.target.mean, 3);
  EXPECT_DOUBLE_EQ(extra.target.deviation, std::numbers::sqrt2);
  EXPECT_NEAR(extra.divergence, 0.5 * std::log(0.75) + 0.5 * std::log(1.5), 1e-6);
}

TEST(Extra, NoneIsKeptUnlessAskedFor) {
  WorkerPool pool(1);
  const TensorPtr tensor = MakeArray(kFloat32, {1, 2}).ToTensor();
  EXPECT_EQ(Measure(*tensor, *tensor, {}, pool).extra, nullptr);
}

TEST(Extra, EachCanBeAskedForAlone) {
  WorkerPool pool(1);
  const TensorPtr target = MakeArray(kFloat16, RandomValues(99, 1, 1)).ToTensor();
  const TensorPtr golden = MakeArray(kFloat32, RandomValues(99, 1, 2)).ToTensor();
  const auto extra = [&](const MeasureOptions& options) { return *Measure(*target, *golden, options, pool).extra; };
  EXPECT_EQ(extra({.error_sums = true}).ratio_error_sum, extra(kAll).ratio_error_sum);
  EXPECT_EQ(extra({.moments = true}).golden.deviation, extra(kAll).golden.deviation);
  EXPECT_EQ(extra({.divergence = true}).divergence, extra(kAll).divergence);
}

TEST(Extra, NonfiniteValuesSpreadFromAnyPlace) {
  const Values plain = RandomValues(kBatchElements + 3, 2, 1);
  for (const DType dtype : {kFloat32, kFloat64}) {
    for (const size_t place : {size_t{0}, size_t{5}, kBatchElements, kBatchElements + 2}) {
      for (const long double odd : {kInfinity, -kInfinity, kNan}) {
        Values spoilt = plain;
        spoilt[place] = odd;
        EXPECT_FALSE(std::isfinite(Check(dtype, spoilt, plain).max_ratio_error));
        EXPECT_EQ(Check(dtype, plain, spoilt).max_ratio_error, std::isnan(odd) ? 0 : 1);
        EXPECT_TRUE(std::isnan(Check(dtype, spoilt, spoilt).absolute_error_sum));
      }
    }
  }
}

TEST(Extra, AMagnitudeCountsWhereOnlyTheOtherSideOverflowed) {
  for (const DType dtype : {kFloat32, kFloat64, kComplex64}) {
    const Metrics metrics = CheckAgainstOracle(MakeArray(kFloat16, {-3, kInfinity}), MakeArray(dtype, {1, 70000}));
    EXPECT_EQ(metrics.target_magnitude, 3);
    EXPECT_EQ(metrics.golden_magnitude, 70000);
  }
}

TEST(Extra, ASmallDeviationSurvivesALargeMean) {
  Values values(3 * kBatchElements);
  for (const auto& [dtype, mean] : {std::pair(kFloat32, 0x1p23L), {kFloat64, 0x1p52L}, {kInt64, 0x1p62L}}) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = mean + (i % 2 == 0 ? 1 : -1);
    EXPECT_EQ(Check(dtype, values, values).target.deviation, 1);
  }
}

TEST(Extra, AConstantIsUniform) {
  EXPECT_NEAR(Check(kFloat32, {-5, -5, -5}, {7, 7, 7}).divergence, 0, 1e-15);
  EXPECT_NEAR(Check(kFloat32, {0, 1}, {3, 3}).divergence, std::numbers::ln2, 1e-5);
}

TEST(Extra, TheLogarithmHoldsForEveryRatioOfWeights) {
  for (long double weight = 1; weight > 0x1p-25; weight *= 0.93) {
    EXPECT_GE(Check(kFloat64, {0, 1, 0.75}, {0, 1, weight}).divergence, 0);
    EXPECT_GE(Check(kFloat64, {0, 1, weight}, {0, 1, 0.999}).divergence, 0);
  }
}

TEST(Extra, OnlyTheFirstElementsAreReadOnRequest) {
  WorkerPool pool(1);
  const Repeated target(MakeArray(kInt8, {1, 2, 9}).ToTensor(), 5);
  const Repeated golden(MakeArray(kInt8, {1, 4, 0}).ToTensor(), 5);
  const Metrics metrics = Measure(target, golden, {.error_sums = true, .max_elements = 2}, pool);
  EXPECT_EQ(metrics.elements, 2U);
  EXPECT_EQ(metrics.extra->absolute_error_sum, 2);
  EXPECT_EQ(target.read, 2U);
}

// Repeating both sides changes neither their moments nor their divergence.
TEST(Extra, ASegmentIsReadOnceAndMoreAgreeOnAnyThreads) {
  const Array target_part = MakeArray(kFloat16, RandomValues(1001, 1, 1));
  const Array golden_part = MakeArray(kFloat32, RandomValues(1001, 1, 2));
  const ExtraMetrics expected = *CheckAgainstOracle(target_part, golden_part).extra;
  WorkerPool one(1);
  WorkerPool several(3);
  for (const auto& [times, passes] : {std::pair(1047, 1U), {2100, 2U}}) {
    const Repeated target(target_part.ToTensor(), times);
    const Repeated golden(golden_part.ToTensor(), times);
    const ExtraMetrics extra = *Measure(target, golden, kAll, one).extra;
    EXPECT_EQ(target.read, passes * target.elements());
    EXPECT_NEAR(extra.divergence, expected.divergence, 1e-12);
    EXPECT_NEAR(extra.golden.deviation, expected.golden.deviation, 1e-12);
    EXPECT_NEAR(extra.absolute_error_sum / times, expected.absolute_error_sum, 1e-9);
    const ExtraMetrics shared = *Measure(target, golden, kAll, several).extra;
    EXPECT_EQ(shared.divergence, extra.divergence);
    EXPECT_EQ(shared.target.deviation, extra.target.deviation);
  }
}

}  // namespace
}  // namespace opdiff
