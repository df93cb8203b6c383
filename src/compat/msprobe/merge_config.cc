#include "compat/msprobe/merge_config.h"

#include <algorithm>

#include "base/fail.h"

namespace opdiff::msprobe {
namespace {

// One name may stand for a list of one. Empty items and repeats are dropped.
std::vector<YamlNode> Names(const Path& path, const YamlNode& member) {
  std::vector<YamlNode> names;
  for (const YamlNode& item : member.kind == YamlNode::Kind::kList ? member.children : std::vector{member}) {
    if (item.kind == YamlNode::Kind::kList || item.kind == YamlNode::Kind::kMap) {
      Fail("{}: line {}: {} takes plain names; write each on a line of its own as '- NAME'", path.native(), item.line,
           member.key);
    }
    const auto same = [&](const YamlNode& other) { return other.text == item.text; };
    if (item.kind == YamlNode::Kind::kScalar && !item.text.empty() && std::none_of(names.begin(), names.end(), same)) {
      names.push_back(item);
    }
  }
  return names;
}

}  // namespace

MergeConfig ReadMergeConfig(const Path& path) {
  const YamlNode root = ReadYaml(path);
  MergeConfig config;
  for (const YamlNode& member : KeywordMembers(path, root)) {
    if (root.kind != YamlNode::Kind::kMap) break;
    if (member.key != "api" && member.key != "compare_index") {
      Fail("{}: line {}: unknown key '{}'; the keys are api and compare_index", path.native(), member.line, member.key);
    }
    (member.key == "api" ? config.apis : config.titles) = Names(path, member);
  }
  if (config.apis.empty()) {
    Fail("{}: lists no api; name the operators to merge, as in 'api: [Distributed.all_reduce]'", path.native());
  }
  return config;
}

}  // namespace opdiff::msprobe
