#include "base/text.h"

#include <bit>
#include <cmath>

#include "support/seeded_property.h"

namespace opdiff {
namespace {

std::string FloatText(double value) {
  std::string text;
  AppendFloat(text, value);
  return text;
}

TEST(NaturalLess, OrdersNumbersByValue) {
  const std::vector<std::string> sorted = {"", "2", "a", "a01", "a1", "a1b", "a2", "a10", "a99999999999999999999", "b"};
  for (size_t i = 0; i < sorted.size(); ++i) {
    for (size_t j = 0; j < sorted.size(); ++j) EXPECT_EQ(NaturalLess(sorted[i], sorted[j]), i < j) << i << " " << j;
  }
}

TEST(NaturalLess, IsATotalOrder) {
  const auto word = [] {
    std::string text(Draw<size_t>(0, 4), ' ');
    for (char& c : text) c = ".019a"[Draw(0, 4)];
    return text;
  };
  ExpectAlways(2000, [&] {
    const std::string a = word();
    const std::string b = word();
    const std::string c = word();
    RC_ASSERT((NaturalLess(a, b) != NaturalLess(b, a)) == (a != b));
    if (NaturalLess(a, b) && NaturalLess(b, c)) RC_ASSERT(NaturalLess(a, c));
  });
}

TEST(ParseCount, TakesDigitsAlone) {
  EXPECT_EQ(ParseCount("007"), 7);
  EXPECT_EQ(ParseCount("9223372036854775807"), INT64_MAX);
  for (const char* text : {"", "-1", "+1", "1 ", "1.0", "9223372036854775808"}) EXPECT_FALSE(ParseCount(text)) << text;
}

TEST(AppendFloat, WritesAsPythonDoes) {
  const std::pair<double, std::string> cases[] = {
      {1, "1.0"},      {-0.0, "-0.0"}, {1e-4, "0.0001"},    {1e-5, "1e-05"},
      {1e16, "1e+16"}, {-NAN, "nan"},  {-INFINITY, "-inf"}, {0.1 + 0.2, "0.30000000000000004"}};
  for (const auto& [value, text] : cases) EXPECT_EQ(FloatText(value), text);
}

TEST(AppendFloat, ReadsBackExactly) {
  ExpectAlways(1000, [] {
    const auto value = std::bit_cast<double>(Draw<int64_t>(0, 0x7fefffffffffffff));
    RC_ASSERT(std::strtod(FloatText(value).c_str(), nullptr) == value);
  });
}

TEST(Utf8Length, RefusesOverlongSurrogateAndCutCharacters) {
  EXPECT_EQ(Utf8Length("é"), 2U);
  EXPECT_EQ(Utf8Length("输出"), 3U);
  EXPECT_EQ(Utf8Length("\xf4\x8f\xbf\xbf"), 4U);
  for (const char* text : {"", "\x80", "\xc0\x80", "\xed\xa0\x80", "\xe8\xbe", "\xf4\x90\x80\x80", "\xc3("}) {
    EXPECT_EQ(Utf8Length(text), 0U) << Printable(text);
  }
}

TEST(Printable, EscapesControlsAndShortensTheMiddle) {
  EXPECT_EQ(Printable("输\x1b[0m\xff\xc2\x9b"), "输\\x1b[0m\\xff\\xc2\\x9b");
  EXPECT_EQ(Printable("一二三四五六七八九", 9), "一二三四五六七八九");
  EXPECT_EQ(Printable("一二三四五六七八九", 7), "一二...八九");
}

TEST(Phrases, ReadAsEnglish) {
  EXPECT_EQ(Lowercase("BFloat16"), "bfloat16");
  EXPECT_EQ(Grouped(999), "999");
  EXPECT_EQ(Counted(1, "tensor"), "1 tensor");
  EXPECT_EQ(Counted(1234567, "tensor"), "1,234,567 tensors");
  EXPECT_EQ(Listed({}), "");
  EXPECT_EQ(Listed({"a", "b", "c"}), "a, b and c");
  EXPECT_EQ(Listed({"a", "b", "c", "d"}, 2), "a, b and 2 more");
}

}  // namespace
}  // namespace opdiff
