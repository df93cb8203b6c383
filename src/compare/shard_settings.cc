#include "compare/shard_settings.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "base/limits.h"
#include "base/text.h"

namespace opdiff {
namespace {

using Kind = YamlNode::Kind;

constexpr int64_t kLargestCount = 1 << 20;

[[noreturn]] void Refuse(const Path& path, const YamlNode& node, const std::string& what) {
  Fail("{}: line {}: {}", path.native(), node.line, what);
}

int32_t PositiveCount(const Path& path, const YamlNode& node, std::string_view of) {
  const std::optional<int64_t> count = ParseCount(Trimmed(node.text));
  if (!count || *count < 1 || *count > kLargestCount)
    Refuse(path, node, Format("{} takes a whole number from 1 to {}, not '{}'", of, Grouped(kLargestCount), node.text));
  return static_cast<int32_t>(*count);
}

ShardSettings::Widths ReadWidths(const Path& path, const YamlNode& side) {
  if (side.kind != Kind::kMap) Refuse(path, side, Format("write the widths as  {}: {{tp: 2, dp: 4}}", side.key));
  ShardSettings::Widths widths;
  for (const YamlNode& width : KeywordMembers(path, side)) {
    const auto* name = std::ranges::find(kParallelismNames, width.key);
    if (name == kParallelismNames.end()) Refuse(path, width, Format("'{}' is not one of tp, pp and dp", width.key));
    const int32_t ranks = PositiveCount(path, width, width.key);
    if (ranks > 1) widths.push_back({static_cast<Parallelism>(name - kParallelismNames.begin()), ranks});
  }
  return widths;
}

int32_t ReadAxis(const Path& path, const YamlNode& node) {
  const std::string_view text = Trimmed(node.text);
  const std::optional<int64_t> axis = ParseCount(text.substr(text.starts_with('-') ? 1 : 0));
  if (!axis || *axis > static_cast<int64_t>(kMaxAxes))
    Refuse(path, node, Format("'{}' is no axis; write 0 for the first, or -1 for the last", text));
  return static_cast<int32_t>(text.starts_with('-') ? -*axis : *axis);
}

Cut ReadCut(const Path& path, const YamlNode& rule) {
  if (rule.kind == Kind::kScalar && Keyword(rule.text) == "replica") return {};
  if (rule.kind == Kind::kScalar && Keyword(rule.text) == "sum") return {.kind = Cut::Kind::kSum};
  const std::vector<YamlNode> members = KeywordMembers(path, rule);
  if (rule.kind != Kind::kMap || std::ranges::count(members, "axis", &YamlNode::key) == 0)
    Refuse(path, rule,
           Format("{} must be replica, sum, or a slice such as {{axis: 0, sections: [4, 1, 1]}}", rule.key));
  Cut cut{.kind = Cut::Kind::kSlice};
  for (const YamlNode& member : members) {
    if (member.key == "axis") {
      cut.axis = ReadAxis(path, member);
    } else if (member.key == "sections" && member.kind == Kind::kList) {
      for (const YamlNode& section : member.children) cut.sections.push_back(PositiveCount(path, section, "a section"));
    } else {
      Refuse(path, member,
             Format("'{}' is neither axis nor a list of sections, such as sections: [4, 1, 1]", member.key));
    }
  }
  // They may be given as whole sizes, such as 4096, 1024 and 1024.
  const int32_t unit = std::reduce(cut.sections.begin(), cut.sections.end(), 0, std::gcd<int32_t, int32_t>);
  for (int32_t& section : cut.sections) section /= unit;
  if (cut.sections.size() == 1) cut.sections.clear();
  return cut;
}

}  // namespace

void ReadLayouts(const Path& path, const YamlNode& map, ShardSettings& settings) {
  if (map.kind != Kind::kMap && map.kind != Kind::kNull)
    Refuse(path, map, "layouts must map target or golden to its widths, as in  target: {tp: 2, dp: 4}");
  for (const YamlNode& side : KeywordMembers(path, map)) {
    if (side.key != "target" && side.key != "golden")
      Refuse(path, side, Format("'{}' is neither target nor golden", side.key));
    (side.key == "target" ? settings.target : settings.golden) = ReadWidths(path, side);
  }
}

void ReadShardRules(const Path& path, const YamlNode& map, ShardSettings& settings) {
  if (map.kind != Kind::kMap && map.kind != Kind::kNull)
    Refuse(path, map, "shards must map patterns to replica, sum or a slice, as in  qkv.*.weight: {axis: 0}");
  for (const YamlNode& rule : map.children) settings.rules.push_back({rule.key, ReadCut(path, rule)});
}

}  // namespace opdiff
