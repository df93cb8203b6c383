#include "base/hash.h"

#include <gtest/gtest.h>

namespace opdiff {
namespace {

TEST(HashIndex, FindsEveryItemOfAFullTableWhateverTheHashes) {
  for (const uint32_t count : {0, 1, 2, 3, 64, 1000}) {
    for (const uint64_t hashes : {1, 7, 1 << 30}) {
      HashIndex index(count);
      const auto slot = [&](uint32_t item) -> uint32_t& {
        return index.Slot(item % hashes, [&](uint32_t other) { return other == item; });
      };
      for (uint32_t item = 0; item < count; ++item) slot(item) = item;
      for (uint32_t item = 0; item < 2 * count + 1; ++item) {
        ASSERT_EQ(slot(item), item < count ? item : HashIndex::kEmpty) << count << " " << hashes;
      }
    }
  }
}

}  // namespace
}  // namespace opdiff
