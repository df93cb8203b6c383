#include "measure/matrix.h"

#include <gtest/gtest.h>

#include <random>

#include "measure/kernel.h"

namespace opdiff {
namespace {

// Sums of small whole numbers are exact in any order.
std::vector<double> WholeNumbers(size_t count, std::mt19937& random) {
  std::vector<double> numbers(count);
  for (double& number : numbers) number = static_cast<double>(random() % 19) - 9;
  return numbers;
}

// The lines overlap, their columns run backwards, and each row has a spare element that must stay as it is.
void ExpectPlainSums(const Kernel& kernel, size_t rows, size_t count, size_t length) {
  std::mt19937 random(1);
  std::vector<Line> each(count);
  for (size_t i = 0; i < count; ++i) each[i] = {3 * i, count - 1 - i};
  const std::vector<double> numbers = WholeNumbers(3 * (count - 1) + length, random);
  const std::vector<double> narrow = WholeNumbers(rows * (count + 1), random);
  const std::vector<double> wide = WholeNumbers(rows * (length + 1), random);
  std::vector<double> right_product = wide;
  std::vector<double> right_dots = narrow;
  for (size_t row = 0; row < rows; ++row) {
    for (const Line& line : each) {
      for (size_t i = 0; i < length; ++i) {
        right_product[row * (length + 1) + i] += narrow[row * (count + 1) + line.column] * numbers[line.start + i];
        right_dots[row * (count + 1) + line.column] += wide[row * (length + 1) + i] * numbers[line.start + i];
      }
    }
  }
  std::vector<double> product = wide;
  std::vector<double> dots = narrow;
  const Lines lines = {numbers.data(), each, length};
  kernel.matrices.add_product(rows, {narrow.data(), count + 1}, lines, {product.data(), length + 1});
  kernel.matrices.add_dots(rows, {wide.data(), length + 1}, lines, {dots.data(), count + 1});
  EXPECT_TRUE(product == right_product && dots == right_dots)
      << kernel.name << ": " << rows << " rows, " << count << " lines of " << length;
}

TEST(Matrix, EveryKernelGivesThePlainSumsAtEveryTail) {
  for (const Kernel& kernel : SupportedKernels()) {
    for (size_t length = 1; length <= 73; ++length) {
      for (const size_t rows : {1, 4, 7}) ExpectPlainSums(kernel, rows, 1 + length % 11, length);
    }
    ExpectPlainSums(kernel, 9, 131, 1601);
  }
}

}  // namespace
}  // namespace opdiff
