#include "match/layer_keys.h"

#include <algorithm>

#include "match/scopes.h"

namespace opdiff {
namespace {

constexpr std::string_view kRootClass = "TopLayer";

std::string_view OwnerOf(const MappingEntry& entry) { return entry.owner == "Cell" ? kRootClass : entry.owner; }

class Translator {
 public:
  Translator(const Run& target, const Scopes& scopes, MappingFile& layers)
      : scopes_(scopes), layers_(layers), classes_(scopes.table.names().size()) {
    for (size_t index = 0; index < target.ops.size(); ++index) {
      if (target.ops[index].kind == OpKind::kModule) classes_[scopes.of_op[index]] = target.ops[index].type;
    }
    for (MappingEntry& entry : layers.entries) children_[OwnerOf(entry)].emplace(entry.target, &entry);
  }

  OpKey Translate(std::string_view scope, const NameTable& golden) {
    if (children_.empty()) return {golden.Find(scope)};
    text_.clear();
    applied_.clear();
    for (size_t start = 0; start < scope.size();) {
      const std::string_view rest = scope.substr(start);
      MappingEntry* entry = LongestChild(ClassBefore(scope, start), rest);
      const std::string_view part = entry != nullptr ? entry->target : rest.substr(0, rest.find('.'));
      const std::string_view translated = entry != nullptr ? entry->golden : part;
      if (entry != nullptr) applied_.push_back(entry);
      if (!text_.empty() && !translated.empty()) text_ += '.';
      text_ += translated;
      start += part.size() + 1;
    }
    const uint32_t name = golden.Find(text_);
    for (MappingEntry* entry : applied_) {
      if (name != kNoIndex) entry->used = true;
      if (!entry->used) dead_ends_.try_emplace(entry, text_);
    }
    return {name, !applied_.empty()};
  }

  void NoteUnused(const NameTable& golden) {
    for (MappingEntry& entry : layers_.entries) {
      if (const auto reached = dead_ends_.find(&entry); reached != dead_ends_.end()) {
        layers_.Miss(entry, "golden", reached->second, [&](const NameVisitor& visit) {
          for (const std::string_view scope : golden.names()) visit(scope);
        });
      } else if (!entry.used) {
        layers_.Miss(entry, "target", entry.owner + ": " + entry.target,
                     [&](const NameVisitor& visit) { ListChildren(visit); });
      }
    }
  }

 private:
  // The class of the module that holds the part of `scope` at `start`; its name, if it was not dumped.
  std::string_view ClassBefore(std::string_view scope, size_t start) const {
    if (start == 0) return kRootClass;
    const std::string_view prefix = scope.substr(0, start - 1);
    const uint32_t known = scopes_.table.Find(prefix);
    return known != kNoIndex && !classes_[known].empty() ? classes_[known] : prefix.substr(prefix.rfind('.') + 1);
  }

  MappingEntry* LongestChild(std::string_view owner, std::string_view path) const {
    const auto children = children_.find(owner);
    if (children == children_.end()) return nullptr;
    for (size_t end = path.size(); end != std::string_view::npos; end = path.rfind('.')) {
      path = path.substr(0, end);
      if (const auto found = children->second.find(path); found != children->second.end()) return found->second;
    }
    return nullptr;
  }

  // As "Class: child".
  void ListChildren(const NameVisitor& visit) {
    for (const std::string_view scope : scopes_.table.names()) {
      for (size_t start = 0; start < scope.size();) {
        const size_t end = std::min(scope.find('.', start), scope.size());
        visit(text_.assign(ClassBefore(scope, start)).append(": ").append(scope.substr(start, end - start)));
        start = end + 1;
      }
    }
  }

  const Scopes& scopes_;
  MappingFile& layers_;
  std::vector<std::string_view> classes_;  // By scope.
  std::unordered_map<std::string_view, std::unordered_map<std::string_view, MappingEntry*>> children_;
  std::unordered_map<const MappingEntry*, std::string> dead_ends_;  // A scope that an entry made and the golden lacks.
  std::vector<MappingEntry*> applied_;
  std::string text_;
};

}  // namespace

Keys KeysByLayer(const Run& target, const Run& golden, MappingFile& layers) {
  const bool with_stacks = !target.call_sites.empty() && !golden.call_sites.empty();
  const Scopes target_scopes = FindScopes(target, with_stacks);
  const Scopes golden_scopes = FindScopes(golden, with_stacks);
  Translator translator(target, target_scopes, layers);
  std::vector<OpKey> translated;
  for (const std::string_view scope : target_scopes.table.names()) {
    translated.push_back(translator.Translate(scope, golden_scopes.table));
  }
  translator.NoteUnused(golden_scopes.table);
  Keys keys{.name_count = golden_scopes.table.names().size()};
  for (const uint32_t scope : target_scopes.of_op) keys.target.push_back(translated[scope]);
  for (const uint32_t scope : golden_scopes.of_op) keys.golden.push_back({scope});
  return keys;
}

}  // namespace opdiff
