#include <algorithm>
#include <numeric>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "compare/options.h"
#include "formats/text/yaml.h"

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

// Adds the file and the line to the complaint about a value.
void AtLine(const Path& path, const YamlNode& node, const std::function<void()>& apply) {
  try {
    apply();
  } catch (const Error& error) {
    Refuse(path, node, error.what());
  }
}

void ReadTolerances(const Path& path, const YamlNode& map, CompareOptions& options) {
  if (map.kind != Kind::kMap && map.kind != Kind::kNull)
    Refuse(path, map, "tolerance must map patterns to limits, as in  mlp: {rel_l2: 0.05}");
  for (const YamlNode& rule : map.children) {
    if (rule.kind == Kind::kScalar && Keyword(rule.text) == "exact") {
      AtLine(path, rule, [&] { SetLimit(rule.key, "exact", "true", options); });
    } else if (rule.kind != Kind::kMap || rule.children.empty()) {
      Refuse(path, rule, Format("{0} needs named limits, as in  {0}: {{rel_l2: 0.05}}", rule.key));
    }
    for (const YamlNode& limit : KeywordMembers(path, rule))
      AtLine(path, limit, [&] { SetLimit(rule.key, limit.key, limit.text, options); });
  }
}

void ReadOption(const Path& path, const YamlNode& member, const Option& option, CompareOptions& options) {
  const auto apply = [&](const YamlNode& node, std::string_view text) {
    AtLine(path, node, [&] { option.access.apply(option, text, options); });
  };
  if (member.kind == Kind::kScalar || option.kind.form == OptionKind::kSingle)
    return apply(member, member.children.empty() ? member.text : "a list or map");
  std::string joined;
  for (const YamlNode& item : member.children) {
    if (member.kind != Kind::kList || item.kind != Kind::kScalar)
      Refuse(path, item, Format("{} takes a value or a list of values", option.name));
    if (option.kind.form == OptionKind::kRepeated) apply(item, item.text);
    joined += (joined.empty() ? "" : ",") + item.text;
  }
  if (option.kind.form == OptionKind::kCommaList && !joined.empty()) apply(member, joined);
}

void ReadMember(const Path& path, const YamlNode& member, CompareOptions& options) {
  if (member.key == "tolerance") return ReadTolerances(path, member, options);
  if (member.key == "layouts") return ReadLayouts(path, member, options.settings.sharding);
  if (member.key == "shards") return ReadShardRules(path, member, options.settings.sharding);
  std::string known;
  for (const Option& option : Options()) {
    if (!option.group.in_settings_file) continue;
    if (option.name == member.key) return ReadOption(path, member, option, options);
    known += Format("{}, ", option.name);
  }
  Refuse(path, member, Format("'{}' is no setting; use {}layouts or shards", member.key, known));
}

}  // namespace

void ApplySettingsFile(const Path& path, CompareOptions& options) {
  const YamlNode root = ReadYaml(path);
  if (root.kind == Kind::kList) Refuse(path, root, "is a list; write the settings as NAME: VALUE");
  for (const YamlNode& member : KeywordMembers(path, root)) ReadMember(path, member, options);
}

}  // namespace opdiff
