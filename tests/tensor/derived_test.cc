#include "tensor/derived.h"

#include <gmock/gmock.h>

#include <cmath>

#include "support/tensor_values.h"

namespace opdiff {
namespace {

using testing::ElementsAre;

TEST(Negated, FlipsEveryCodeOfEverySignedByteType) {
  std::string codes;
  for (int code = 0; code < 256; ++code) codes += static_cast<char>(code);
  for (const DType dtype :
       {DType::kFloat8E4M3FN, DType::kFloat8E4M3FNUZ, DType::kFloat8E5M2, DType::kFloat8E5M2FNUZ, DType::kHiFloat8}) {
    const TensorPtr tensor = MakeMemoryTensor(dtype, {256}, codes);
    std::vector<double> expected = AllNumbers(*tensor);
    for (double& value : expected) value = -value;
    EXPECT_THAT(AllNumbers(*Negated(tensor)), testing::Pointwise(testing::NanSensitiveDoubleEq(), expected));
  }
}

TEST(Negated, WrapsIntegers) {
  const TensorPtr tensor = MakeMemoryTensor(DType::kInt16, {3}, RawBytes<int16_t>({256, -1, INT16_MIN}));
  EXPECT_THAT(AllNumbers(*Negated(tensor)), ElementsAre(-256, 1, INT16_MIN));
}

TEST(Conjugated, FlipsImaginaryPartsAlone) {
  const std::string bytes = RawBytes<float>({1, 2, 3, -4});
  EXPECT_THAT(AllNumbers(*Conjugated(MakeMemoryTensor(DType::kComplex64, {2}, bytes))), ElementsAre(1, -2, 3, 4));
  EXPECT_THAT(AllNumbers(*Conjugated(MakeMemoryTensor(DType::kFloat32, {4}, bytes))), ElementsAre(1, 2, 3, -4));
}

TEST(Widened, KeepsBothPartsOfAComplexNumber) {
  const TensorPtr wide = Widened(MakeMemoryTensor(DType::kComplex32, {}, RawBytes<uint16_t>({0x3c00, 0x8001})));
  EXPECT_EQ(wide->dtype(), DType::kComplex64);
  EXPECT_THAT(AllNumbers(*wide), ElementsAre(1, -0x1p-24));
}

TEST(UnpackedBits, StartsAtTheHighestBitAndReadsAnyRange) {
  const TensorPtr bits = UnpackedBits(MakeMemoryTensor(DType::kUInt8, {3}, "\xa0\x01\xc0"), {2, 9});
  const std::vector<double> all = {1, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1};
  for (size_t first = 0; first <= all.size(); ++first) {
    for (size_t end = first; end <= all.size(); ++end) {
      EXPECT_EQ(ReadNumbers<double>(*bits, first, end - first), std::vector(all.begin() + first, all.begin() + end));
    }
  }
}

TEST(Dequantized, SubtractsThenScales) {
  const TensorPtr tensor = Dequantized(MakeMemoryTensor(DType::kUInt8, {2}, RawBytes<uint8_t>({0, 255})),
                                       MakeMemoryTensor(DType::kFloat64, {2}, RawBytes<double>({0.5, 2})),
                                       MakeMemoryTensor(DType::kInt64, {2}, RawBytes<int64_t>({128, 5})));
  EXPECT_THAT(AllNumbers(*tensor), ElementsAre(-64, 500));
}

}  // namespace
}  // namespace opdiff
