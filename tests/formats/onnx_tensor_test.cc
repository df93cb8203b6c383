#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "formats/onnx/tensor.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

using ::testing::ElementsAre;

std::vector<float> Numbers(const std::string& message, uint64_t first = 0) {
  OnnxDataFiles files("model.onnx");
  const TensorPtr tensor =
      OpenWeight(ReadOnnxWeight(WholeOf(std::make_shared<MemorySource>("weight", message)), files));
  return ReadNumbers<float>(*tensor, first, tensor->elements() - first);
}

// The onnx package wrote these bytes for the codes 1, 7, 8, 31, 33, 63 and 22, and ml_dtypes gave the numbers.
TEST(OnnxTensor, ReadsFloat6PackedOrListed) {
  for (const std::string data : {"\x4a\x06\xc1\x81\x7c\xe1\x6f\x01", "\x2a\x07\x01\x07\x08\x1f\x21\x3f\x16"}) {
    EXPECT_THAT(Numbers("\x08\x07\x10\x1b" + data), ElementsAre(0.125, 0.875, 1, 7.5, -0.125, -7.5, 3.5));
    EXPECT_THAT(Numbers("\x08\x07\x10\x1c" + data), ElementsAre(0.0625, 0.4375, 0.5, 28, -0.0625, -28, 6));
    EXPECT_THAT(Numbers("\x08\x07\x10\x1c" + data, 5), ElementsAre(-28, 6));
  }
}

TEST(OnnxTensor, ReadsFloat4) {
  EXPECT_THAT(Numbers("\x08\x09\x10\x17\x4a\x05\x10\x32\x54\x76\x0f"), ElementsAre(0, 0.5, 1, 1.5, 2, 3, 4, 6, -6));
}

}  // namespace
}  // namespace opdiff
