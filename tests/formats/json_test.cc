#include "formats/text/json.h"

#include <gtest/gtest.h>

#include <limits>

#include "base/text.h"
#include "formats/text/json_text.h"

namespace opdiff {
namespace {

// Writes down what it receives: a letter for the type of each leaf, then its value.
class Transcript final : public JsonHandler {
 public:
  explicit Transcript(const std::string& json) {
    if (const std::optional<JsonFault> fault = ParseJson(MemorySource("json", json), 0, json.size(), *this)) {
      text_ += fault->what;
    }
  }

  const std::string& text() const { return text_; }

  void Key(std::string_view key) override { text_.append(key) += ':'; }
  void Open(bool is_object) override { text_ += is_object ? '{' : '['; }
  void Close() override { text_ += ')'; }
  void Leaf(const JsonLeaf& leaf) override {
    text_ += "nbiwfs"[static_cast<size_t>(leaf.type)];
    if (leaf.type == JsonType::kFloat) {
      AppendFloat(text_, leaf.real);
    } else if (leaf.type == JsonType::kInteger || leaf.type == JsonType::kBool) {
      AppendInteger(text_, leaf.integer);
    } else {
      text_ += leaf.text;
    }
    text_ += ' ';
  }

 private:
  std::string text_;
};

std::string Parsed(const std::string& json) { return Transcript(json).text(); }

TEST(Json, ReadsWhatPythonWrites) {
  EXPECT_EQ(Parsed(R"({"b": [null, true], "a": "\u4e2d\ud83d\ude00"})"), "{b:[n b1 )a:s中😀 )");
  EXPECT_EQ(Parsed("[NaN, Infinity, -Infinity, 1.0, -0.0, 5e-324, 1.7976931348623157e+308]"),
            "[fnan finf f-inf f1.0 f-0.0 f5e-324 f1.7976931348623157e+308 )");
  EXPECT_EQ(Parsed("[1, -9223372036854775808, 9223372036854775808]"),
            "[i1 i-9223372036854775808 w9223372036854775808 )");
  // Python's name for a byte of a path that is not UTF-8.
  EXPECT_EQ(Parsed(R"(["\udcd6"])"), "[s\xED\xB3\x96 )");
}

TEST(Json, TellsACutFromAMistake) {
  EXPECT_EQ(Parsed(""), "truncated at byte 0");
  EXPECT_EQ(Parsed("[1, \"ab"), "[i1 truncated at byte 7");
  EXPECT_EQ(Parsed("[1, " + std::string(9, '\0')), "[i1 truncated at byte 4");
  EXPECT_EQ(Parsed("[1,\n?]"), "[i1 invalid JSON at line 2 (byte 4): invalid value");
}

TEST(Json, ATokenMayStraddleTwoBuffers) {
  const std::string json = R"({"key": [-12.5e3, "\u00e9", false, NaN]})";
  for (size_t before = 0; before <= json.size(); ++before) {
    EXPECT_EQ(Parsed("\xEF\xBB\xBF" + std::string((64 << 10) - 3 - before, ' ') + json), Parsed(json)) << before;
  }
}

TEST(Json, IsLaidOutAsPythonDoesAndKeepsItsTokens) {
  const Json json =
      Json::Object({{"a\"", Json::List({1e-5, UINT64_MAX, "\xff, \n"})}, {"b", Json::Raw("[ -Infinity,NaN, {} ]")}});
  EXPECT_EQ(json.Spaced(0), R"({"a\"": [1e-05, 18446744073709551615, "\ufffd, \n"], "b": [-Infinity, NaN, {}]})");
  EXPECT_EQ(Json::Object({{"a", Json::List({true, Json::List()})}}).Spaced(2),
            "{\n  \"a\": [\n    true,\n    []\n  ]\n}");
  EXPECT_EQ(Json::List({1.7976931348623157e308, -5e-324}).Spaced(0), "[1.7976931348623157e+308, -5e-324]");
}

TEST(Json, WritesStrictJson) {
  std::string json;
  AppendJsonString(json, "\"\\\n\x01é\xff");
  AppendJsonNumber(json, 1e-5);
  AppendJsonNumber(json, -std::numeric_limits<double>::infinity());
  EXPECT_EQ(json, R"("\"\\\n\u0001é\ufffd"1e-05"-inf")");
}

}  // namespace
}  // namespace opdiff
