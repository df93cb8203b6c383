// Products and convolutions against their definitions. The elements are small whole numbers, so sums are exact.
#include "diagnose/replay/products.h"

#include <gtest/gtest.h>

#include <random>

#include "base/hash.h"

namespace opdiff::replay {
namespace {

double Element(uint64_t seed, uint64_t place) { return static_cast<double>(RandomBits(seed, place) % 9) - 4; }

Array Numbers(const Shape& shape, uint64_t seed) {
  return {shape, [=](uint64_t first, size_t count, double* out) {
            for (size_t i = 0; i < count; ++i) out[i] = Element(seed, first + i);
          }};
}

void ExpectProduct(int64_t batch, int64_t height, int64_t depth, int64_t width) {
  std::vector<double> right(batch * height * width);
  const Array a = Numbers({batch, height, depth}, 1);
  for (const bool transposed : {false, true}) {
    for (int64_t i = 0; i < std::ssize(right); ++i) {
      right[i] = 0;
      for (int64_t k = 0; k < depth; ++k) {
        const int64_t place = transposed ? i % width * depth + k : k * width + i % width;
        right[i] += a.Whole()[i / width * depth + k] * Element(2, i / width / height * depth * width + place);
      }
    }
    const Array b = Numbers(transposed ? Shape{batch, width, depth} : Shape{batch, depth, width}, 2);
    EXPECT_TRUE(Matmul(a, b, transposed).Whole() == right) << height << " x " << depth << " x " << width;
    if (transposed) continue;
    EXPECT_TRUE(TransposedMatmul(SwapAxes(a, 1, 2), b).Whole() == right) << height << " x " << depth << " x " << width;
  }
}

TEST(Products, AreThePlainSums) {
  for (const int64_t depth : {1, 7, 64, 300}) {
    for (const int64_t width : {1, 4, 64, 261}) ExpectProduct(2, 37, depth, width);
  }
}

TEST(Products, TakeAMatrixThatIsTooLargeToHold) { ExpectProduct(1, 2, 2100, 2050); }

struct Convolution {
  Shape input;
  Shape filters;
  Window window;

  Shape Output() const {
    Shape output = {input[0], filters[0], 0, 0, 0};
    for (size_t i = 0; i < 3; ++i) {
      const int64_t reach = window.dilation[i] * (filters[i + 2] - 1);
      output[i + 2] = (input[i + 2] + 2 * window.padding[i] - reach - 1) / window.stride[i] + 1;
    }
    return output;
  }

  // The input element that a filter element meets for an output element; -1 in the padding.
  int64_t Source(const Shape& output, int64_t to, int64_t filter) const {
    int64_t place = 0;
    int64_t plane = 1;
    for (size_t i = 3; i-- > 0; to /= output[i + 2], filter /= filters[i + 2], plane *= input[i + 2]) {
      const int64_t at =
          to % output[i + 2] * window.stride[i] + filter % filters[i + 2] * window.dilation[i] - window.padding[i];
      if (at < 0 || at >= input[i + 2]) return -1;
      place += at * plane;
    }
    const int64_t group = to % filters[0] / (filters[0] * filters[1] / input[1]);
    return (to / filters[0] * input[1] + group * filters[1] + filter % filters[1]) * plane + place;
  }

  void ExpectPlainSums() const {
    const Shape output = Output();
    const Array x = Numbers(input, 1);
    const Array w = Numbers(filters, 2);
    const Array g = Numbers(output, 3);
    std::vector<double> y(g.size());
    std::vector<double> to_input(x.size());
    std::vector<double> to_filters(w.size());
    const int64_t filter_size = RowMajorStrides(filters)[0];
    const int64_t plane = RowMajorStrides(output)[1];
    for (int64_t to = 0; to < std::ssize(y); ++to) {
      const int64_t first = to / plane % filters[0] * filter_size;
      for (int64_t filter = first; filter < first + filter_size; ++filter) {
        const int64_t from = Source(output, to, filter);
        if (from < 0) continue;
        y[to] += w.Whole()[filter] * x.Whole()[from];
        to_input[from] += w.Whole()[filter] * g.Whole()[to];
        to_filters[filter] += x.Whole()[from] * g.Whole()[to];
      }
    }
    SCOPED_TRACE(ShapeText(input) + " by " + ShapeText(filters));
    EXPECT_TRUE(Convolve(x, w, window, output).Whole() == y);
    EXPECT_TRUE(ConvolveBackToInput(g, w, window, input).Whole() == to_input);
    EXPECT_TRUE(ConvolveBackToFilters(x, g, window, filters).Whole() == to_filters);
  }
};

TEST(Convolutions, AreThePlainSumsForAnyWindow) {
  std::mt19937 random(1);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  for (int trial = 0; trial < 400; ++trial) {
    const int64_t groups = up_to(3);
    const int64_t width = up_to(5);
    Convolution convolution = {{up_to(2), groups * width, 1, 1, 1}, {groups * up_to(5), width, 1, 1, 1}};
    Window& window = convolution.window;
    for (size_t i = trial % 3; i < 3; ++i) {
      window.stride[i] = up_to(4);
      window.dilation[i] = up_to(3);
      window.padding[i] = up_to(4) - 1;
      convolution.filters[i + 2] = up_to(3);
      const int64_t reach = window.dilation[i] * (convolution.filters[i + 2] - 1);
      convolution.input[i + 2] = std::max<int64_t>(reach - 2 * window.padding[i], 0) + up_to(7);
    }
    convolution.ExpectPlainSums();
  }
}

TEST(Convolutions, TakeChannelsInBlocks) {
  Convolution{{2, 5, 1, 110, 120}, {5, 5, 1, 2, 2}, {.padding = {0, 1, 1}}}.ExpectPlainSums();
}

TEST(Convolutions, TakeAnImageThatIsTooLargeToHold) {
  constexpr int64_t kChannels = 70;
  constexpr int64_t kPlane = 1 << 16;
  const Array y = Convolve(Numbers({1, kChannels, kPlane}, 1), Numbers({1, kChannels, 1}, 2), {}, {1, 1, kPlane});
  double last = 0;
  for (int64_t channel = 0; channel < kChannels; ++channel)
    last += Element(1, (channel + 1) * kPlane - 1) * Element(2, channel);
  EXPECT_EQ(y.Whole().back(), last);
}

}  // namespace
}  // namespace opdiff::replay
