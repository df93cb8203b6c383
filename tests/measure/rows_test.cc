#include "measure/rows.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "measure/kernel.h"
#include "measure/measure.h"
#include "tensor/strided.h"

namespace opdiff {
namespace {

TensorPtr TensorOf(const std::vector<float>& numbers, const Shape& shape) {
  const std::string bytes(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(float));
  return MakeStridedTensor(std::make_shared<MemorySource>("memory", bytes), {DType::kFloat32, shape});
}

Metrics ByRow(const std::vector<float>& target, const std::vector<float>& golden, const Shape& shape,
              const Kernel* kernel = nullptr, size_t threads = 1) {
  WorkerPool pool(threads);
  return Measure(*TensorOf(target, shape), *TensorOf(golden, shape), {.rows = true, .kernel = kernel}, pool);
}

// Every row's largest element is 1, and one element of it is off by a known amount, at any place and any row length.
TEST(Rows, AgreeWithTheErrorsThatWerePlanted) {
  std::minstd_rand random(1);
  const auto draw = [&](size_t low, size_t high) { return low + random() % (high - low + 1); };
  for (int round = 0; round < 60; ++round) {
    const size_t rows = draw(1, 40);
    const size_t columns = round % 4 == 0 ? draw(4000, 9000) : draw(2, 70);
    const std::vector<float> golden(rows * columns, 1);
    std::vector<float> target = golden;
    std::vector<float> errors;
    for (size_t row = 0; row < rows; ++row) {
      errors.push_back(std::ldexp(1.0F, -static_cast<int>(draw(0, 12))));
      target[row * columns + draw(0, columns - 1)] -= errors.back();
    }
    std::ranges::sort(errors);
    const auto far = std::ranges::count_if(errors, [](float error) { return error >= 0.125F; });
    for (const Kernel& kernel : SupportedKernels()) {
      const Metrics metrics = ByRow(target, golden, {std::ssize(errors), static_cast<int64_t>(columns)}, &kernel);
      ASSERT_EQ(metrics.typical_row_error, errors[(rows - 1) / 2]);
      ASSERT_EQ(metrics.worst_row_error, errors.back());
      ASSERT_EQ(metrics.far_rows, static_cast<float>(far) / static_cast<float>(rows));
    }
  }
}

TEST(Rows, ThatAreNearlyZeroAreSetAgainstTheOthers) {
  EXPECT_EQ(ByRow({4, 4, 4, 4, 0.5F, 0}, {4, 4, 4, 4, 1e-9F, 0}, {3, 2}).worst_row_error, 0.125F);
}

TEST(Rows, DoNotDependOnTheThreads) {
  const std::vector<float> golden(3'000'000, 2);
  std::vector<float> target = golden;
  target[2'500'000] = 0;
  for (const size_t threads : {1, 3}) {
    const Metrics metrics = ByRow(target, golden, {3000, 1000}, nullptr, threads);
    EXPECT_EQ(metrics.worst_row_error, 1);
    EXPECT_EQ(metrics.typical_row_error, 0);
  }
}

}  // namespace
}  // namespace opdiff
