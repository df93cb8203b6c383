#include <gmock/gmock.h>

#include <cmath>

#include "base/limits.h"
#include "support/tensor_values.h"

namespace opdiff {
namespace {

using testing::ElementsAre;

TEST(DType, ParsesItsOwnNameAndThoseOfFrameworks) {
  for (size_t i = 0; i < kDTypeCount; ++i) EXPECT_EQ(ParseDType(Name(static_cast<DType>(i))), static_cast<DType>(i));
  EXPECT_EQ(ParseDType("torch.float32"), DType::kFloat32);
  EXPECT_EQ(ParseDType("BFloat16"), DType::kBFloat16);
  EXPECT_EQ(ParseDType("numpy.bool_"), DType::kBool);
  EXPECT_FALSE(ParseDType("float4_e2m1fn_x2"));
}

TEST(DType, KnowsItsRounding) {
  EXPECT_EQ(UnitRoundoff(DType::kBFloat16), 0x1p-8);
  EXPECT_EQ(UnitRoundoff(DType::kComplex64), 0x1p-24);
  EXPECT_EQ(UnitRoundoff(DType::kInt64), 0);
}

TEST(Shape, CountsElementsWithinTheLimits) {
  EXPECT_EQ(CountElements({}), 1U);
  EXPECT_EQ(CountElements({2, 0, 3}), 0U);
  EXPECT_EQ(CountElements({1 << 20, 1 << 20}), kMaxElements);
  EXPECT_FALSE(CountElements({1 << 20, 1 << 20, 2}));
  EXPECT_FALSE(CountElements({0, INT64_MAX, INT64_MAX}));
  EXPECT_FALSE(CountElements({-1}));
  EXPECT_FALSE(CountElements(Shape(kMaxAxes + 1, 1)));
}

TEST(Shape, HasStridesAndText) {
  EXPECT_THAT(RowMajorStrides({2, 3, 4}), ElementsAre(12, 4, 1));
  EXPECT_THAT(ColumnMajorStrides({2, 3, 4}), ElementsAre(1, 2, 6));
  EXPECT_TRUE(SameSqueezed({1, 2, 1, 3}, {2, 3}));
  EXPECT_FALSE(SameSqueezed({3, 2}, {2, 3}));
  EXPECT_EQ(ShapeText({}) + ShapeText({2, 3}), "[][2, 3]");
}

TEST(Decode, KeepsSignsAndEveryDigit) {
  const auto decode = [](DType dtype) {
    return ReadNumbers<long double>(*MakeMemoryTensor(dtype, {}, "\xfe\xff\xff\xff\xff\xff\xff\xff"), 0, 1)[0];
  };
  for (const DType dtype : {DType::kInt8, DType::kInt16, DType::kInt32, DType::kInt64}) EXPECT_EQ(decode(dtype), -2);
  EXPECT_EQ(decode(DType::kBool), 1);
  EXPECT_EQ(decode(DType::kUInt8), 254);
  EXPECT_EQ(decode(DType::kUInt16), 65534);
  EXPECT_EQ(decode(DType::kUInt32), UINT32_MAX - 1);
  EXPECT_EQ(decode(DType::kUInt64), UINT64_MAX - 1);
}

// Encodes, where the product decodes: each exponent and mantissa is spelt out in bits, by the format's table.
TEST(Decode, KnowsEveryHiFloat8Code) {
  const auto bits = [](int value, int count) {
    std::string text;
    while (count-- > 0) text += (value >> count & 1) != 0 ? '1' : '0';
    return text;
  };
  std::vector<double> expected(256, -1);
  const auto set = [&](const std::string& code, double value) {
    ASSERT_EQ(code.size(), 7U);
    expected[std::stoul("0" + code, nullptr, 2)] = value;
    expected[std::stoul("1" + code, nullptr, 2)] = -value;
  };
  for (int m = 0; m < 8; ++m) set("0000" + bits(m, 3), m == 0 ? 0 : std::ldexp(1, m - 23));
  const char* const prefixes[] = {"0001", "001", "01", "10", "11"};
  for (int e = -15; e <= 15; ++e) {
    const int width = e == 0 ? 0 : std::ilogb(e) + 1;
    const std::string head = prefixes[width] + (e == 0 ? "" : (e < 0 ? "1" : "0") + bits(std::abs(e), width - 1));
    const int left = 7 - static_cast<int>(head.size());
    for (int m = 0; m < 1 << left; ++m) set(head + bits(m, left), std::ldexp(1 + std::ldexp(m, -left), e));
  }
  set("1101111", HUGE_VAL);
  expected[0x80] = std::nan("");
  std::string codes;
  for (int code = 0; code < 256; ++code) codes += static_cast<char>(code);
  const std::vector<double> decoded = AllNumbers(*MakeMemoryTensor(DType::kHiFloat8, {256}, codes));
  EXPECT_THAT(decoded, testing::Pointwise(testing::NanSensitiveDoubleEq(), expected));
  EXPECT_THAT((std::vector{decoded[0x01], decoded[0x08], decoded[0x14], decoded[0x6e]}),
              ElementsAre(0x1p-22, 1, 3, 32768));
}

}  // namespace
}  // namespace opdiff
