#include "tensor/sparse.h"

#include <gmock/gmock.h>

#include "opdiff/error.h"
#include "support/seeded_property.h"
#include "support/tensor_values.h"

namespace opdiff {
namespace {

using testing::ElementsAre;

TensorPtr Integers(Shape shape, const std::vector<int64_t>& values) {
  return MakeMemoryTensor(DType::kInt64, std::move(shape), RawBytes(values));
}

TensorPtr TwoRows(const std::vector<int64_t>& starts, const std::vector<int64_t>& columns) {
  return Densified({SparseLayout::kCompressedRows,
                    {2, 3},
                    Integers({static_cast<int64_t>(starts.size())}, starts),
                    Integers({2}, columns),
                    Integers({2}, {7, 8}),
                    true},
                   "csr");
}

TEST(Densified, AnyRangeEqualsTheSumOfTheEntries) {
  ExpectAlways(300, [] {
    const Shape shape = {Draw(1, 3), Draw(1, 3), Draw(1, 3)};
    const int64_t entries = Draw(0, 8);
    std::vector<int64_t> indices(2 * entries);
    std::vector<int64_t> values;
    std::vector<int64_t> dense(CountElements(shape).value());
    for (int64_t entry = 0; entry < entries; ++entry) {
      const int64_t row = indices[entry] = Draw<int64_t>(0, shape[0] - 1);
      const int64_t column = indices[entries + entry] = Draw<int64_t>(0, shape[1] - 1);
      for (int64_t i = 0; i < shape[2]; ++i) {
        dense[(row * shape[1] + column) * shape[2] + i] += values.emplace_back(Draw(-9, 9));
      }
    }
    const TensorPtr tensor = Densified({SparseLayout::kCoordinates, shape, nullptr, Integers({2, entries}, indices),
                                        Integers({entries, shape[2]}, values)},
                                       "coo");
    const auto first = Draw<size_t>(0, dense.size());
    const auto count = Draw<size_t>(0, dense.size() - first);
    RC_ASSERT(StoredBytes(*tensor, first, count) == RawBytes(dense).substr(first * 8, count * 8));
  });
}

TEST(Densified, WidensNarrowFloatsOnlyToAddThem) {
  const TensorPtr ones = MakeMemoryTensor(DType::kFloat16, {2}, RawBytes<uint16_t>({0x3c00, 0x3c00}));
  const TensorPtr added = Densified({SparseLayout::kCoordinates, {2}, nullptr, Integers({1, 2}, {1, 1}), ones}, "coo");
  EXPECT_EQ(added->dtype(), DType::kFloat32);
  EXPECT_THAT(AllNumbers(*added), ElementsAre(0, 2));
  EXPECT_EQ(Densified({SparseLayout::kCoordinates, {2}, nullptr, Integers({1, 2}, {0, 1}), ones, true}, "coo")->dtype(),
            DType::kFloat16);
}

TEST(Densified, RefusesEntriesThatDoNotFit) {
  EXPECT_THAT(AllNumbers(*TwoRows({0, 0, 2}, {2, 0})), ElementsAre(0, 0, 0, 8, 0, 7));
  EXPECT_THROW(TwoRows({0, 2}, {0, 1}), Error);
  EXPECT_THROW(AllNumbers(*TwoRows({0, 3, 2}, {0, 1})), Error);
  EXPECT_THROW(AllNumbers(*TwoRows({0, 1, 2}, {0, 3})), Error);
  EXPECT_THROW(AllNumbers(*TwoRows({0, 1, 2}, {-1, 0})), Error);
  EXPECT_THROW(AllNumbers(*TwoRows({0, 2, 2}, {1, 1})), Error);
}

}  // namespace
}  // namespace opdiff
