#include "port/columns.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

namespace opdiff::port {
namespace {

TEST(Columns, ListsAStridedBox) {
  const Columns columns = Columns::Parse("4 + 2x8 + 2x1 + 2x2", 16).value();
  EXPECT_EQ(columns.List(), (std::vector<uint32_t>{4, 6, 5, 7, 12, 14, 13, 15}));
  EXPECT_EQ(columns.Words(16), "columns 4-7 of every 8, with the halves of each 4 interleaved,");
}

TEST(Columns, RefusesOtherTexts) {
  for (const char* text : {"", "3", "0 + 17x1", "9 + 8x1", "0 + 0x1", "0 + 4x0", "-1 + 2x1", "0 + 2x1x1", "0 + x",
                           "0 + 9223372036854775807x9223372036854775807"})
    EXPECT_FALSE(Columns::Parse(text, 16)) << text;
}

TEST(Columns, EveryLayoutTakesDistinctColumnsAndReadsBack) {
  for (int64_t wide = 1; wide <= 48; ++wide) {
    for (int64_t narrow = 1; narrow <= wide; ++narrow) {
      for (Layout& layout : LayoutsOf(narrow, wide)) {
        layout.rotated.push_back(layout.plain);
        const std::vector<uint32_t> plain = layout.plain.List();
        for (const Columns& columns : layout.rotated) {
          const std::vector<uint32_t> list = columns.List();
          ASSERT_EQ(std::set(list.begin(), list.end()).size(), narrow) << columns.Text();
          ASSERT_TRUE(std::ranges::is_permutation(list, plain)) << columns.Text();
          ASSERT_EQ(std::pair(list.front(), list.back()), std::pair(plain.front(), plain.back()));
          ASSERT_EQ(Columns::Parse(columns.Text(), wide), columns) << columns.Text();
          for (int64_t index = 0; index < narrow; ++index) ASSERT_EQ(columns.At(index), list[index]);
        }
      }
    }
  }
}

TEST(Columns, FindsKeysInBothFusedOrders) {
  std::set<std::string> words;
  for (const Layout& layout : LayoutsOf(192, 960)) words.insert(layout.plain.Words(960));
  EXPECT_TRUE(words.contains("columns 576-767"));
  EXPECT_TRUE(words.contains("columns 192-255 of every 320"));
}

}  // namespace
}  // namespace opdiff::port
