#include "formats/text/metadata.h"

#include "base/format.h"
#include "formats/text/json_members.h"

namespace opdiff {
namespace {

constexpr size_t kLongestText = 256;

void Add(const JsonNode& node, const std::string& path, Metadata& metadata) {
  if (path.size() > kLongestText || node.Is(JsonType::kNull)) return;
  if (node.Is(JsonType::kBool)) {
    metadata[path] = node.leaf.integer != 0 ? "true" : "false";
  } else if (node.Is(JsonType::kInteger)) {
    metadata[path] = Format("{}", node.leaf.integer);
  } else if (node.Is(JsonType::kFloat) || node.Is(JsonType::kWideInteger)) {
    metadata[path] = Format("{}", node.leaf.real);
  } else if (node.Is(JsonType::kString) && node.leaf.text.size() <= kLongestText) {
    metadata[path] = node.leaf.text;
  }
  size_t position = 0;
  for (const JsonNode& child : node)
    Add(child, node.IsArray() ? Format("{}.{}", path, position++) : Format("{}.{}", path, child.key), metadata);
}

}  // namespace

std::optional<JsonFault> ReadMetadata(const ByteSource& json, Metadata& metadata, std::string_view prefix) {
  return ReadJsonMembers(json,
                         {[&](const JsonNode& member) { Add(member, Format("{}{}", prefix, member.key), metadata); }});
}

}  // namespace opdiff
