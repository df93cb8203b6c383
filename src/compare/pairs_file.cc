#include "compare/pairs_file.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "formats/text/json_text.h"
#include "formats/text/yaml.h"
#include "opdiff/error.h"

namespace opdiff {
namespace {

constexpr std::array<std::string_view, 2> kTensorKeys = {"target", "golden"};
constexpr std::array<std::string_view, 2> kColumnKeys = {"target_columns", "golden_columns"};

constexpr std::string_view kHeading =
    R"(# The tensors that opdiff has paired. Correct them, and give this file back with --pairs.
# What it lists is taken as certain, and the rest is paired as before. With "golden: null", a tensor pairs with nothing.
# Columns are written "START + COUNTxSTRIDE + ...", so "576 + 192x1" means the 192 columns from 576 on.
pairs:
)";

port::GivenPair ReadPair(const Path& path, const YamlNode& entry) {
  port::GivenPair pair{.place = Format("{}:{}", path.native(), entry.line)};
  bool has_golden = false;
  for (const YamlNode& member :
       entry.kind == YamlNode::Kind::kMap ? KeywordMembers(path, entry) : std::vector<YamlNode>()) {
    const size_t side = member.key.starts_with("golden") ? port::kGolden : port::kTarget;
    if ((member.key != kTensorKeys[side] && member.key != kColumnKeys[side]) || !member.children.empty()) {
      Fail("{}:{}: '{}' is not one of target, golden, target_columns and golden_columns with a text after it",
           path.native(), member.line, Printable(member.key, 80));
    }
    (member.key == kTensorKeys[side] ? pair.tensors : pair.columns)[side] = Trimmed(member.text);
    has_golden = has_golden || member.key == "golden";
  }
  if (pair.tensors[port::kTarget].empty() || !has_golden)
    Fail("{}: a pair needs two tensors; write it as - {{target: NAME, golden: NAME}}", pair.place);
  return pair;
}

}  // namespace

std::string RenderPairs(const port::Port& port) {
  std::string text(kHeading);
  for (const port::Pair& pair : port.pairs) {
    if (pair.is_copy) continue;
    std::string members;
    for (const size_t side : {port::kTarget, port::kGolden}) {
      const std::string name = port.graphs[side].nodes[port.NodeOf(pair, side)].Name();
      members += Format(", {}: {}", kTensorKeys[side], Json(name).Spaced(0));
      if (!pair.columns[side].IsAll(port.TrackOf(pair, side).width()))
        members += Format(", {}: {}", kColumnKeys[side], pair.columns[side].Text());
    }
    text += Format("- {{{}}}  # {:.2g}\n", members.substr(2), pair.metrics.RelativeError());
  }
  return text;
}

std::vector<port::GivenPair> ReadPairs(const Path& path) {
  const YamlNode file = ReadYaml(path);
  const std::vector<YamlNode> members =
      file.kind == YamlNode::Kind::kMap ? KeywordMembers(path, file) : std::vector<YamlNode>();
  if (members.size() != 1 || members[0].key != "pairs" ||
      (members[0].kind != YamlNode::Kind::kList && members[0].kind != YamlNode::Kind::kNull))
    Fail("{}: is no list of pairs; start it with the line 'pairs:', as in the pairs.yaml that -o writes",
         path.native());
  std::vector<port::GivenPair> pairs;
  for (const YamlNode& entry : members[0].children) pairs.push_back(ReadPair(path, entry));
  return pairs;
}

}  // namespace opdiff
