#include "tensor/strided.h"

#include <algorithm>

#include "opdiff/error.h"
#include "support/seeded_property.h"
#include "support/tensor_values.h"

namespace opdiff {
namespace {

TensorPtr Over(std::string bytes, StridedLayout layout) {
  return MakeStridedTensor(std::make_shared<MemorySource>("bytes", std::move(bytes)), std::move(layout));
}

std::string NaiveGather(const std::string& bytes, const StridedLayout& layout, uint64_t first, uint64_t count) {
  std::string gathered;
  const size_t part_bytes = SizeOf(Info(layout.dtype).part);
  for (uint64_t element = first; element < first + count; ++element) {
    auto rest = static_cast<int64_t>(element);
    int64_t place = 0;
    for (size_t axis = layout.shape.size(); axis-- > 0; rest /= layout.shape[axis]) {
      place += rest % layout.shape[axis] * layout.strides[axis];
    }
    for (size_t at = 0; at < SizeOf(layout.dtype); at += part_bytes) {
      std::string part = bytes.substr(layout.offset_bytes + place * SizeOf(layout.dtype) + at, part_bytes);
      if (layout.big_endian) std::reverse(part.begin(), part.end());
      gathered += part;
    }
  }
  return gathered;
}

TEST(StridedTensor, AnyRangeOfAnyLayoutEqualsANaiveGather) {
  const std::string bytes = NoiseBytes(4 << 20);
  const auto source = std::make_shared<MemorySource>("noise", bytes);
  ExpectAlways(2000, [&] {
    StridedLayout layout{.dtype = static_cast<DType>(Draw<size_t>(0, kDTypeCount - 1)),
                         .shape = Shape(Draw<size_t>(0, 4)),
                         .offset_bytes = Draw<uint64_t>(0, 9),
                         .big_endian = Draw(0, 3) == 0};
    for (int64_t& size : layout.shape) size = Draw<int64_t>(0, 6);
    layout.strides = RowMajorStrides(layout.shape);
    // Wide strides make the reader split its window; strides left alone make it merge axes.
    for (int64_t& stride : layout.strides) {
      if (Draw(0, 1) == 1) stride = Draw<int64_t>(0, Draw(0, 1) == 1 ? 8 : 12000);
    }
    const TensorPtr tensor = MakeStridedTensor(source, layout);
    const auto first = Draw<uint64_t>(0, tensor->elements());
    const auto count = Draw<uint64_t>(0, tensor->elements() - first);
    RC_ASSERT(StoredBytes(*tensor, first, count) == NaiveGather(bytes, layout, first, count));
  });
}

TEST(StridedTensor, TransposesMoreThanOneWindow) {
  const StridedLayout layout{DType::kFloat32, {301, 703}, {1, 301}};
  const std::string bytes = NoiseBytes(301 * 703 * 4);
  const TensorPtr tensor = Over(bytes, layout);
  EXPECT_EQ(tensor->access(), Access::kScattered);
  EXPECT_TRUE(StoredBytes(*tensor) == NaiveGather(bytes, layout, 0, tensor->elements()));
}

TEST(StridedTensor, TransposesRunsThatLieFarApart) {
  for (const DType dtype : {DType::kInt8, DType::kFloat16, DType::kFloat32, DType::kComplex128}) {
    const StridedLayout layout{dtype, {9001, 37}, {1, 9001}};
    const std::string bytes = NoiseBytes(SizeOf(dtype) * 9001 * 37);
    for (const uint64_t count : {37 * 40, 37 * 900 + 5}) {
      EXPECT_TRUE(StoredBytes(*Over(bytes, layout), 1000, count) == NaiveGather(bytes, layout, 1000, count));
    }
  }
}

TEST(StridedTensor, IgnoresStridesThatAreNeverTaken) {
  EXPECT_EQ(Over("abc", {DType::kUInt8, {1, 3}, {-7, 1}})->access(), Access::kRandom);
  EXPECT_EQ(Over("", {DType::kUInt8, {0, 3}, {INT64_MAX, 5}, 99})->elements(), 0U);
}

TEST(StridedTensor, RefusesElementsOutsideTheSource) {
  const StridedLayout impossible[] = {
      {DType::kUInt8, {5}},          {DType::kUInt8, {4}, {}, 1},         {DType::kUInt8, {2}, {4}},
      {DType::kUInt8, {2}, {-1}, 1}, {DType::kInt64, {3}, {INT64_MAX}},   {DType::kUInt8, {2, 2}, {1}},
      {DType::kUInt8, {-1}},         {DType::kUInt8, {2}, {}, UINT64_MAX}};
  for (const StridedLayout& layout : impossible) EXPECT_THROW(Over("abcd", layout), Error) << &layout - impossible;
}

}  // namespace
}  // namespace opdiff
