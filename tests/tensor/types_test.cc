#include <gmock/gmock.h>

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

}  // namespace
}  // namespace opdiff
