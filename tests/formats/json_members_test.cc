#include "formats/text/json_members.h"

#include <gtest/gtest.h>

#include "base/limits.h"

namespace opdiff {
namespace {

void Outline(const JsonNode& node, std::string& out) {
  out += node.key;
  if (node.kind == JsonNode::Kind::kTooDeep) out += '!';
  if (node.kind == JsonNode::Kind::kLeaf) out.append(1, '=').append(node.leaf.text);
  if (!node.IsObject() && !node.IsArray()) return;
  out += '(';
  for (const JsonNode& child : node) Outline(child, out);
  out += ')';
}

// Each visit, with those to the members of "data" marked, and then the fault.
std::string Visits(const std::string& json) {
  std::string out;
  const JsonVisitors visitors{[&](const JsonNode& node) { Outline(node, out += '/'); }, "data",
                              [&](const JsonNode& node) { Outline(node, out += '>'); }};
  const std::optional<JsonFault> fault = ReadJsonMembers(MemorySource("json", json), visitors);
  return fault ? out + fault->what : out;
}

TEST(JsonMembers, VisitsInFileOrder) {
  EXPECT_EQ(Visits(R"({"z": "1", "data": {"b": [["2"], "3"], "data": {"c": "4"}}, "a": {"data": {}}})"),
            "/z=1/data()>b((=2)=3)>data(c=4)/a(data())");
}

TEST(JsonMembers, VisitsOnlyWholeMembers) {
  EXPECT_EQ(Visits(R"({"data": {"a": [], "b": ["1")"), "/data()>a()truncated at byte 28");
}

TEST(JsonMembers, NeedsAnObject) {
  EXPECT_EQ(Visits(R"([{"a": "1"}])"), "not a JSON object");
  EXPECT_EQ(Visits("3"), "not a JSON object");
}

TEST(JsonMembers, MarksWhatLiesTooDeepAndGoesOn) {
  std::string json = R"({"a": )";
  json.append(10 * kMaxNesting, '[').append(10 * kMaxNesting, ']').append(R"(, "b": "1"})");
  EXPECT_EQ(Visits(json), std::string("/a").append(kMaxNesting, '(').append("!").append(kMaxNesting, ')') + "/b=1");
}

}  // namespace
}  // namespace opdiff
