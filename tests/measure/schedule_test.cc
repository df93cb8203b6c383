#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <stdexcept>
#include <thread>
#include <utility>

#include "measure/kernel.h"
#include "measure/measure.h"
#include "opdiff/error.h"

namespace opdiff {
namespace {

// Several segments, and a last one that ends within a vector.
constexpr int64_t kLarge = (3 << 20) + 4099;

// Float32 values that follow from their index. Their magnitudes vary widely, so the order of additions shows.
class Generated final : public Tensor {
 public:
  using Hook = std::function<void(uint64_t first, size_t count)>;

  Generated(int64_t elements, uint32_t noise_mask, Access access = Access::kRandom, Hook after_read = {})
      : Tensor(DType::kFloat32, {elements}), noise_mask_(noise_mask), access_(access), hook_(std::move(after_read)) {}

  float At(uint64_t index) const {
    if (index % 1000003 == 77) return std::numeric_limits<float>::quiet_NaN();
    const uint64_t hash = index * 0x9e3779b97f4a7c15;
    const auto bits = static_cast<uint32_t>((hash >> 32 & 0x87ffffff) | 0x38000000);
    return std::bit_cast<float>(bits ^ (static_cast<uint32_t>(hash >> 16) & noise_mask_));
  }

  Access access() const override { return access_; }

  void Read(uint64_t first, size_t count, std::byte* out) const override {
    EXPECT_LE(first + count, elements());
    for (size_t i = 0; i < count; ++i) {
      const float value = At(first + i);
      std::memcpy(out + i * sizeof(value), &value, sizeof(value));
    }
    if (hook_) hook_(first, count);
  }

 private:
  uint32_t noise_mask_;
  Access access_;
  Hook hook_;
};

constexpr uint32_t kNoise = 0xffff;

std::string Bits(const Metrics& metrics) {
  std::string bytes(reinterpret_cast<const char*>(&metrics), reinterpret_cast<const char*>(&metrics.extra));
  if (metrics.extra) bytes.append(reinterpret_cast<const char*>(metrics.extra.get()), sizeof(ExtraMetrics));
  return bytes;
}

Metrics MeasureOn(size_t threads, const Tensor& target, const MeasureOptions& options = {}) {
  WorkerPool pool(threads);
  return Measure(target, Generated(static_cast<int64_t>(target.elements()), 0), options, pool);
}

TEST(Schedule, EveryPlaceOfALargePairCountsOnce) {
  const Generated target(kLarge, kNoise);
  const Generated golden(kLarge, 0);
  long double squares = 0;
  uint64_t differing = 0;
  for (uint64_t i = 0; i < target.elements(); ++i) {
    const double difference = static_cast<double>(target.At(i)) - golden.At(i);
    if (std::isnan(difference) || difference == 0) continue;
    squares += difference * difference;
    ++differing;
  }
  WorkerPool pool(3);
  Progress progress;
  const Metrics metrics = Measure(target, golden, {}, pool, &progress);
  EXPECT_EQ(metrics.differing, differing);
  EXPECT_EQ(metrics.target_nonfinite, 4U);
  EXPECT_NEAR(metrics.distance, static_cast<double>(std::sqrt(squares)), 1e-12 * metrics.distance);
  EXPECT_EQ(progress.bytes_done, target.size_bytes() + golden.size_bytes());
}

TEST(Schedule, TheThreadCountChangesNoBit) {
  const Generated target(kLarge, kNoise);
  for (const Kernel& kernel : SupportedKernels()) {
    const auto alone = Bits(MeasureOn(1, target, {.kernel = &kernel}));
    for (const size_t threads : {2, 3, 8}) {
      EXPECT_EQ(Bits(MeasureOn(threads, target, {.kernel = &kernel})), alone) << kernel.name << ", " << threads;
    }
  }
}

TEST(Schedule, ASequentialTensorIsReadInOrderByOneThread) {
  uint64_t next = 0;
  const Generated target(kLarge, kNoise, Access::kSequential,
                         [&next, caller = std::this_thread::get_id()](uint64_t first, size_t count) {
                           ASSERT_EQ(std::this_thread::get_id(), caller);
                           EXPECT_EQ(first, next);
                           next += count;
                         });
  EXPECT_EQ(Bits(MeasureOn(4, target)), Bits(MeasureOn(4, Generated(kLarge, kNoise))));
  EXPECT_EQ(next, target.elements());
}

TEST(Schedule, AScatteredTensorIsReadInLargerBlocksToTheSameResult) {
  size_t reads = 0;
  const auto count_read = [&](uint64_t, size_t) { ++reads; };
  const Metrics random = MeasureOn(1, Generated(kLarge, kNoise, Access::kRandom, count_read));
  const size_t random_reads = std::exchange(reads, 0);
  EXPECT_EQ(Bits(MeasureOn(1, Generated(kLarge, kNoise, Access::kScattered, count_read))), Bits(random));
  EXPECT_LT(8 * reads, random_reads);
}

TEST(Schedule, PairsMeasuredWithinALoopShareThePool) {
  const auto size = [](size_t pair) { return pair == 0 ? kLarge : static_cast<int64_t>(3001 * pair); };
  WorkerPool pool(4);
  std::vector<Metrics> results(20);
  pool.ForEach(results.size(), [&](size_t pair) {
    results[pair] = Measure(Generated(size(pair), kNoise), Generated(size(pair), 0), {}, pool);
  });
  for (size_t pair = 0; pair < results.size(); ++pair) {
    EXPECT_EQ(Bits(results[pair]), Bits(MeasureOn(1, Generated(size(pair), kNoise)))) << pair;
  }
}

TEST(Schedule, AReadMayItselfMeasure) {
  const Generated target(5000, kNoise, Access::kRandom, [](uint64_t, size_t) { MeasureOn(1, Generated(9000, 0)); });
  EXPECT_EQ(Bits(MeasureOn(1, target)), Bits(MeasureOn(1, Generated(5000, kNoise))));
}

TEST(Schedule, TheFirstReadErrorReachesTheCaller) {
  const Generated target(kLarge, kNoise, Access::kRandom, [](uint64_t first, size_t count) {
    constexpr uint64_t kCut = 1500000;
    if (first + count > kCut) throw Error(first <= kCut ? "cut short" : "beyond the cut");
  });
  for (const size_t threads : {1, 8}) {
    EXPECT_THAT([&] { MeasureOn(threads, target); }, testing::ThrowsMessage<Error>(testing::StrEq("cut short")));
  }
}

TEST(Schedule, UnequalSizesAreTheCallersBug) {
  WorkerPool pool(1);
  EXPECT_THROW(Measure(Generated(2, 0), Generated(3, 0), {}, pool), std::logic_error);
}

}  // namespace
}  // namespace opdiff
