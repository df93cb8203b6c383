#include "formats/onnx/origin.h"

#include "base/text.h"
#include "formats/protobuf.h"

namespace opdiff {
namespace {

constexpr uint32_t kMetadataField = 9;

// "/net/layers.1/mlp/MatMul" lies in net.layers.1.mlp. The child of a list repeats its name, as in "/blocks/blocks.0".
std::optional<std::string> ModuleInName(std::string_view name) {
  if (!name.starts_with('/')) return std::nullopt;
  const std::vector<std::string_view> parts = Split(name, '/');
  std::string path;
  for (size_t part = 1; part + 1 < parts.size(); ++part) {
    if (part + 2 < parts.size() && parts[part + 1].starts_with(std::string(parts[part]) + ".")) continue;
    path += (path.empty() ? "" : ".") + std::string(parts[part]);
  }
  return path;
}

// "['', 'net', 'net.mlp', 'linear_3']" ends with the innermost module and the node.
std::optional<std::string> ModuleInScopes(std::string_view scopes) {
  const std::vector<std::string_view> parts = Split(scopes, '\'');
  return parts.size() < 5 ? std::nullopt : std::optional(std::string(parts[parts.size() - 4]));
}

// The innermost frame of a Python traceback that is not PyTorch's own.
void ReadTrace(std::string_view trace, OnnxOrigin& origin) {
  const std::vector<std::string_view> lines = SplitTrimmed(trace, '\n');
  for (size_t at = 0; at + 1 < lines.size(); ++at) {
    const std::vector<std::string_view> parts = Split(lines[at], '"');
    if (parts.size() != 3 || parts[0] != "File " || Contains(parts[1], "/torch/")) continue;
    const std::vector<std::string_view> words = SplitTrimmed(parts[2], ',');
    if (words.size() < 2 || !words[1].starts_with("line ")) continue;
    origin.file = parts[1];
    origin.line = ParseCount(words[1].substr(std::string_view("line ").size())).value_or(0);
    origin.code = lines[at + 1];
  }
}

}  // namespace

OnnxOrigin OriginOf(const OnnxNode& node) {
  OnnxOrigin origin{ModuleInName(node.name)};
  for (const ByteRange& fields : node.other_fields) {
    ForEachField(fields, [&](const WireField& field) {
      if (field.tag != kMetadataField || !field.delimited) return;
      std::string key;
      ForEachField(field.content, [&](const WireField& entry) {
        if (entry.tag == 1) key = entry.Text();
        if (entry.tag == 2 && key == "pkg.torch.onnx.name_scopes") origin.module = ModuleInScopes(entry.Text());
        if (entry.tag == 2 && key == "pkg.torch.onnx.stack_trace") ReadTrace(entry.Text(), origin);
      });
    });
  }
  return origin;
}

}  // namespace opdiff
