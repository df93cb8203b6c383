#include "models/om/twin_names.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "read/ascend/folder.h"

namespace opdiff {
namespace {

// A number and a hyphen follow.
constexpr std::string_view kMark = "opdiff-twin";

}  // namespace

TwinNames::TwinNames(std::vector<std::string> names) {
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  std::map<std::string, int> counts;
  for (const std::string& name : names) {
    const int count = ++counts[ascend::FileSpelling(name)];
    if (count > 1) marked_[name] = Format("{}{}-{}", kMark, count, name);
  }
}

const std::string& TwinNames::Marked(const std::string& name) const {
  const auto found = marked_.find(name);
  return found == marked_.end() ? name : found->second;
}

void TwinNames::Mark(ascend::Attributes& attributes) const {
  for (ascend::Attribute& attribute : attributes.items) {
    if (attribute.key != "_datadump_original_op_names" && attribute.key != "_datadump_origin_name") continue;
    for (std::string& text : attribute.texts) text = Marked(text);
  }
}

ascend::CompiledModel TwinNames::Marked(ascend::CompiledModel model) const {
  for (ascend::Graph& graph : model.graphs) {
    for (ascend::GraphOp& op : graph.ops) {
      op.name = Marked(op.name);
      for (std::string& edge : op.inputs) {
        const size_t colon = std::min(edge.rfind(':'), edge.size());
        edge = Marked(edge.substr(0, colon)) + edge.substr(colon);
      }
      Mark(op.attributes);
      for (ascend::TensorDescriptor& output : op.output_descriptors) Mark(output.attributes);
    }
  }
  return model;
}

void TwinNames::MarkDumps(const Path& folder) const {
  if (empty()) return;
  for (const ascend::DumpFile& file : ascend::ListDumpFiles(folder)) {
    if (file.renamed || !ascend::LooksLikeDump(file.path)) continue;
    const auto found = marked_.find(ascend::ReadDump(file.path).op_name);
    if (found == marked_.end()) continue;
    std::string name = file.path.filename();
    name.insert(name.find('.') + 1, found->second, 0, found->second.size() - found->first.size());
    std::error_code error;
    std::filesystem::rename(file.path, folder / name, error);
    if (error) Fail("{}: cannot be renamed: {}; give the operator a shorter name", file.path.native(), error.message());
  }
}

std::string_view TwinNames::Unmarked(std::string_view name) {
  const size_t hyphen = name.find('-', kMark.size());
  const bool marked = name.starts_with(kMark) && hyphen != std::string_view::npos &&
                      ParseCount(name.substr(kMark.size(), hyphen - kMark.size()));
  return marked ? name.substr(hyphen + 1) : name;
}

std::string TwinNames::UnmarkedText(std::string text) {
  for (size_t at = text.find(kMark); at != std::string::npos; at = text.find(kMark, at + 1)) {
    text = text.substr(0, at).append(Unmarked(std::string_view(text).substr(at)));
  }
  return text;
}

}  // namespace opdiff
