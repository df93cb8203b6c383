#include "diagnose/pattern/survey.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

namespace opdiff::pattern {
namespace {

replay::Array ArrayOf(const Shape& shape, const std::vector<double>& numbers) {
  return {shape, [numbers](uint64_t first, size_t count, double* out) { std::copy_n(&numbers[first], count, out); }};
}

// The test plants each fault itself, so it knows the survey without a threshold.
TEST(Survey, FindsJustThePlantedElements) {
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the test is to repeat.
  std::uniform_real_distribution<double> uniform(0.5, 1.5);
  for (const Shape& shape : std::vector<Shape>{{}, {5}, {9001}, {3, 5000}, {4099, 3}, {7, 1, 33, 41}}) {
    for (const uint64_t one_in : {1, 3, 2000}) {
      const uint64_t count = CountElements(shape).value();
      std::vector<double> actual(count);
      std::vector<double> reference(count);
      std::vector<std::vector<bool>> positions;
      for (const int64_t length : shape) positions.emplace_back(length);
      std::vector<std::pair<double, uint64_t>> planted;
      long double squares = 0;
      long double correlation = 0;
      uint64_t left_out = 0;
      uint64_t nonfinite = 0;
      for (uint64_t i = 0; i < count; ++i) {
        actual[i] = reference[i] = uniform(random);
        if (i % 997 == 500) {
          actual[i] = reference[i] = -1e30;
          ++left_out;
        } else if (i % 4999 == 77) {
          actual[i] = NAN;
          ++nonfinite;
        } else if (random() % one_in == 0) {
          actual[i] += uniform(random);
          planted.emplace_back(reference[i] - actual[i], i);
          squares += std::pow(actual[i] - reference[i], 2);
          correlation += (actual[i] - reference[i]) * reference[i];
          for (uint64_t axis = shape.size(), rest = i; axis-- > 0; rest /= shape[axis])
            positions[axis][rest % shape[axis]] = true;
        } else {
          actual[i] += 1e-9;
        }
      }
      const Survey survey = TakeSurvey({ArrayOf(shape, actual), ArrayOf(shape, reference), 1, 1e-6});
      SCOPED_TRACE(ShapeText(shape) + ", one in " + std::to_string(one_in));
      EXPECT_EQ(survey.all.count, static_cast<double>(count - left_out - nonfinite));
      EXPECT_EQ(survey.bad.count, static_cast<double>(planted.size()));
      EXPECT_EQ(survey.nonfinite, nonfinite);
      EXPECT_EQ(survey.bad_positions, positions);
      EXPECT_NEAR(survey.bad.error_squared, squares, 1e-12 * squares);
      EXPECT_NEAR(survey.bad.correlation, correlation, 1e-12 * correlation);
      std::ranges::sort(planted);
      ASSERT_EQ(survey.worst.size(), std::min(planted.size(), Survey::kWorstKept));
      for (size_t i = 0; i < survey.worst.size(); ++i) EXPECT_EQ(survey.worst[i].index, planted[i].second);
    }
  }
}

}  // namespace
}  // namespace opdiff::pattern
