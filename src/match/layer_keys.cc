#include <algorithm>

#include "base/text.h"
#include "match/by_name.h"
#include "match/keys.h"
#include "run/operators.h"

namespace opdiff {
namespace {

// Where each operator of a run lies in the model. A module's scope is its path, "layers.0.mlp". That of a call is the
// path of the module that made it, then the framework's function that it went through, if any, then its own name.
struct Scopes {
  NameTable table;
  std::vector<uint32_t> of_op;
};

// "forward" of "File model.py, line 88, in forward, \n return x".
std::string_view FunctionOf(const Frame& frame) {
  constexpr std::string_view kIn = ", in ";
  std::string_view head = std::string_view(frame.text).substr(0, frame.text.find('\n'));
  const size_t at = head.rfind(kIn);
  if (at == std::string_view::npos) return {};
  head.remove_prefix(at + kIn.size());
  return head.substr(0, head.find(','));
}

bool InFramework(const Frame& frame) {
  return std::ranges::any_of(std::initializer_list<std::string_view>{"site-packages/torch", "site-packages/mindspore",
                                                                     "package/torch", "package/mindspore"},
                             [&](std::string_view folder) { return Contains(frame.file, folder); });
}

// The function of the framework that the model called, where that made the recorded call. It lies between the
// recorder's wrapper, which is a "Template", and the model's own forward.
std::string_view FrameworkFunction(const CallSite& site, bool pytorch) {
  auto first = site.begin();
  auto end = site.begin();
  for (; end != site.end(); ++end) {
    if (Contains(end->text, "Template")) {
      first = end + 1;
    } else if (first != site.begin() &&
               (pytorch ? Contains(end->text, "in forward,") || Contains(end->text, "in backward,")
                        : Contains(end->text, "construct"))) {
      break;
    }
  }
  const auto beyond = std::find_if_not(first, end, InFramework);
  if (beyond == first) return {};
  const Frame& outermost = *(beyond - 1);
  const std::string_view function = FunctionOf(outermost);
  const bool plumbing = Contains(outermost.file, "msprobe") || Contains(outermost.file, "MindSpeed") ||
                        Contains(function, "construct") || Contains(function, "__call__");
  return plumbing ? std::string_view() : function;
}

// "layers.0" of "Module.layers.0.Block.forward.0".
std::string_view ModulePath(std::string_view name) {
  for (int part = 0; part < 3; ++part) name = name.substr(0, name.rfind('.'));
  const size_t dot = name.find('.');
  return dot == std::string_view::npos ? std::string_view() : name.substr(dot + 1);
}

// Each stage of a Megatron pipeline numbers its layers from 0, and MindSpore's go on counting.
void RenumberLayers(const Run& run, Scopes& scopes) {
  constexpr std::string_view kLayers = ".layers.";
  constexpr std::string_view kClass = "ParallelTransformer";
  std::unordered_map<std::string_view, int64_t> lowest;
  for (const Operator& op : run.ops) {
    if (op.kind == OpKind::kModule && op.type == kClass) lowest.emplace(op.path, INT64_MAX);
  }
  if (lowest.empty()) return;
  // Calls body(lowest number, number, text before it, text after it) for a scope inside such a layer.
  const auto in_layer = [&](std::string_view scope, const auto& body) {
    for (size_t at = scope.find(kLayers); at != std::string_view::npos; at = scope.find(kLayers, at + 1)) {
      const auto owner = lowest.find(scope.substr(0, at));
      const size_t start = at + kLayers.size();
      const size_t end = std::min(scope.find('.', start), scope.size());
      const std::optional<int64_t> number = ParseCount(scope.substr(start, end - start));
      if (owner != lowest.end() && number)
        return body(owner->second, *number, scope.substr(0, start), scope.substr(end));
    }
  };
  for (const std::string_view scope : scopes.table.names()) {
    in_layer(scope, [](int64_t& least, int64_t number, auto, auto) { least = std::min(least, number); });
  }
  NameTable table;
  std::vector<uint32_t> renumbered;
  for (const std::string_view scope : scopes.table.names()) {
    std::string text(scope);
    in_layer(scope, [&](int64_t least, int64_t number, std::string_view before, std::string_view after) {
      text.assign(before).append(std::to_string(number - least)).append(after);
    });
    renumbered.push_back(table.Add(text));
  }
  for (uint32_t& scope : scopes.of_op) scope = renumbered[scope];
  scopes.table = std::move(table);
}

// Stacks count only `with_stacks`, since a scope made with them may not equal one made without.
Scopes FindScopes(const Run& run, bool with_stacks) {
  const bool pytorch = IsPyTorch(run);
  std::vector<std::string_view> functions;
  for (const CallSite& site : run.call_sites) functions.push_back(with_stacks ? FrameworkFunction(site, pytorch) : "");
  const std::vector<uint32_t> forward = ForwardRecords(run);
  Scopes scopes;
  std::string scope;
  for (uint32_t index = 0; index < run.ops.size(); ++index) {
    const Operator& op = run.ops[index];
    if (op.kind != OpKind::kCall) {
      scopes.of_op.push_back(scopes.table.Add(op.kind == OpKind::kModule ? op.path : op.name));
    } else if (forward[index] < index) {
      scopes.of_op.push_back(scopes.of_op[forward[index]]);
    } else {
      const bool compiled = op.path == "Primitive" || op.path == "Jit";
      const std::string_view function = compiled || op.call_site == kNoIndex ? "" : functions[op.call_site];
      scope.clear();
      for (const std::string_view part : {ModulePath(op.parent_name), function}) {
        if (!part.empty()) scope.append(part) += '.';
      }
      scopes.of_op.push_back(scopes.table.Add(scope.append(op.type.substr(op.type.rfind('.') + 1))));
    }
  }
  RenumberLayers(run, scopes);
  return scopes;
}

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

  // Visits each child of each module, spelt as "Class: child".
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
  std::vector<std::string_view> classes_;  // Each scope has one.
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
