#include "read/msprobe/context.h"

#include <unordered_map>

#include "base/file.h"
#include "base/format.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/text/json_members.h"

namespace opdiff {
namespace {

// Finds operators by name. FindNext first tries the one after the last found, which is usually right.
class OperatorIndex {
 public:
  explicit OperatorIndex(const Run& run) : run_(run) {}

  uint32_t Find(std::string_view name) {
    if (!by_name_) {
      by_name_.emplace(run_.ops.size());
      // Backwards, so that the first of two namesakes counts.
      for (auto index = static_cast<uint32_t>(run_.ops.size()); index-- > 0;) Slot(run_.ops[index].name) = index;
    }
    return Slot(name);
  }

  uint32_t FindNext(std::string_view name) {
    const uint32_t index = next_ < run_.ops.size() && run_.ops[next_].name == name ? next_ : Find(name);
    if (index != kNoIndex) next_ = index + 1;
    return index;
  }

 private:
  static_assert(HashIndex::kEmpty == kNoIndex);

  uint32_t& Slot(std::string_view name) {
    return by_name_->Slot(std::hash<std::string_view>()(name), [&](uint32_t op) { return run_.ops[op].name == name; });
  }

  const Run& run_;
  std::optional<HashIndex> by_name_;
  uint32_t next_ = 0;
};

// "File model.py, line 88, in forward, \n return x".
Frame ParseFrame(std::string_view text) {
  constexpr std::string_view kFile = "File ";
  constexpr std::string_view kLine = ", line ";
  Frame frame{.text = std::string(text)};
  const std::string_view head = text.substr(0, text.find('\n'));
  const size_t line_at = head.rfind(kLine);
  if (!head.starts_with(kFile) || line_at == std::string_view::npos) return frame;
  frame.file = head.substr(kFile.size(), line_at - kFile.size());
  const std::string_view number = head.substr(line_at + kLine.size());
  frame.line = ParseCount(number.substr(0, number.find(','))).value_or(0);
  const size_t code_at = text.find_first_not_of(" \n", head.size());
  if (code_at != std::string_view::npos) frame.code = text.substr(code_at);
  return frame;
}

// Whether the whole file was read.
bool Visit(const std::string& path, std::string_view what, Run& run, const JsonVisitor& visitor) {
  try {
    const std::optional<JsonFault> fault = ReadJsonMembers(File(path), {.member = visitor});
    if (!fault) return true;
    run.warnings.push_back(Format("{}: {}; comparing without {}; copy it again to have them", path, fault->what, what));
  } catch (const Error& error) {
    run.warnings.emplace_back(error.what());
  }
  return false;
}

// Makes walking up from any operator cheap and safe, whatever the file claimed.
void CutEndlessChains(Run& run) {
  for (Operator& op : run.ops) {
    uint32_t above = op.parent;
    for (size_t depth = 0; above != kNoIndex && depth < kMaxNesting; ++depth) above = run.ops[above].parent;
    if (above != kNoIndex) op.parent = kNoIndex;
  }
}

}  // namespace

void ReadCallSites(const std::string& path, Run& run) {
  OperatorIndex index(run);
  std::unordered_map<std::string, uint32_t> site_by_text;
  std::string text;
  const auto intern = [&](const JsonNode& frames) {
    text.clear();
    for (const JsonNode& frame : frames) text.append(frame.leaf.text) += '\0';
    const auto [found, is_new] = site_by_text.try_emplace(text, static_cast<uint32_t>(run.call_sites.size()));
    if (is_new) {
      CallSite& site = run.call_sites.emplace_back();
      for (const JsonNode& frame : frames) site.push_back(ParseFrame(frame.leaf.text));
    }
    return found->second;
  };
  const auto assign = [&](std::string_view name, uint32_t site) {
    if (const uint32_t op = index.FindNext(name); op != kNoIndex) run.ops[op].call_site = site;
  };
  run.has_call_sites = Visit(path, "call stacks", run, [&](const JsonNode& member) {
    if (!member.IsArray() || member.descendants == 0) return;
    auto part = member.begin();
    const JsonNode& names = *part;
    if (!names.IsArray()) return assign(member.key, intern(member));
    ++part;
    if (part == member.end()) return;
    const uint32_t site = intern(*part);
    for (const JsonNode& name : names) assign(name.leaf.text, site);
  });
  if (run.has_call_sites) return;
  for (Operator& op : run.ops) op.call_site = kNoIndex;
  run.call_sites.clear();
}

void LinkParents(Run& run) {
  OperatorIndex index(run);
  for (Operator& op : run.ops) op.parent = op.parent_name.empty() ? kNoIndex : index.Find(op.parent_name);
  CutEndlessChains(run);
}

void ReadParents(const std::string& path, Run& run) {
  OperatorIndex index(run);
  uint32_t parent = kNoIndex;
  std::string_view parent_name;
  const bool whole = Visit(path, "parent modules", run, [&](const JsonNode& member) {
    const JsonNode& name = member.IsArray() && member.descendants > 0 ? *member.begin() : member;
    const uint32_t child = index.FindNext(member.key);
    run.has_parents = run.has_parents || child != kNoIndex;
    if (child == kNoIndex || !name.Is(JsonType::kString)) return;
    if (parent_name != name.leaf.text) {
      parent = index.Find(name.leaf.text);
      parent_name = parent == kNoIndex ? run.Keep(name.leaf.text) : run.ops[parent].name;
    }
    run.ops[child].parent = parent;
    run.ops[child].parent_name = parent_name;
  });
  if (whole) return CutEndlessChains(run);
  run.has_parents = false;
  for (Operator& op : run.ops) {
    op.parent = kNoIndex;
    op.parent_name = {};
  }
}

}  // namespace opdiff
