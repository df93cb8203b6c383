#include "compare/mapping_files.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "base/format.h"
#include "formats/text/yaml.h"

namespace opdiff {
namespace {

using Kind = YamlNode::Kind;

struct ListName {
  std::string_view name;  // After "ms_" or "pt_".
  SlotList list;
};
// msprobe's manual says "outputs", and msprobe itself "output".
constexpr ListName kListNames[] = {{"args", SlotList::kInputs},
                                   {"output", SlotList::kOutputs},
                                   {"outputs", SlotList::kOutputs},
                                   {"parameters", SlotList::kParameters},
                                   {"parameters_grad", SlotList::kParameterGradients}};

// One object of an API mapping.
struct ApiObject {
  struct Half {
    const YamlNode* api = nullptr;
    std::map<SlotList, std::vector<const YamlNode*>> lists;
  };
  Half target;
  Half golden;
};

class Reader {
 public:
  Reader(const Path& path, std::vector<std::string>& warnings) : warnings_(warnings) {
    file_.path = path.native();
    if (path.empty()) return;
    root_ = ReadYaml(path);
    if (root_.children.empty()) {
      warnings.push_back(Format("{}: has no entry, so it maps nothing; check that it is the right file", file_.path));
    }
  }

  MappingFile Data() && {
    for (const YamlNode& node : Members(root_, "TARGET ROW: GOLDEN ROW")) {
      MappingEntry& entry = file_.entries.emplace_back(Entry(node, "TARGET ROW: GOLDEN ROW"));
      if (Keyword(entry.golden) == "n/a") entry.golden.clear();
    }
    return std::move(file_);
  }

  MappingFile Cell() && {
    for (const YamlNode& node : Members(root_, "TARGET MODULE: GOLDEN MODULE")) {
      file_.entries.push_back(Entry(node, "TARGET MODULE: GOLDEN MODULE"));
    }
    return std::move(file_);
  }

  MappingFile Layer() && {
    constexpr std::string_view kForm = "CLASS: on a line, and TARGET CHILD: GOLDEN CHILD indented below it";
    for (const YamlNode& owner : Members(root_, kForm)) {
      for (const YamlNode& node : Members(owner, kForm)) {
        MappingEntry& entry = file_.entries.emplace_back(Entry(node, kForm));
        entry.owner = owner.key;
        entry.golden.erase(std::min(entry.golden.find('('), entry.golden.size()));
        entry.golden.erase(entry.golden.find_last_not_of(' ') + 1);
      }
    }
    return std::move(file_);
  }

  MappingFile Api() && {
    // One object without its dash can mean nothing else.
    const bool single = root_.kind == Kind::kMap && !root_.children.empty();
    std::map<std::string, size_t> lines;
    for (const YamlNode& node : single ? std::span(&root_, 1) : std::span(root_.children)) {
      ApiObject object = ReadObject(node);
      MappingEntry entry{object.target.api->text, object.golden.api->text, object.target.api->line};
      if (const auto [first, is_new] = lines.emplace(entry.target, entry.line); !is_new) {
        Fail("{}: lines {} and {} both map {}; keep one", file_.path, first->second, entry.line, entry.target);
      }
      if (AddSlots(object, entry)) file_.entries.push_back(std::move(entry));
    }
    return std::move(file_);
  }

 private:
  [[noreturn]] void Misshapen(const YamlNode& node, std::string_view form) const {
    Fail("{}: line {}: does not fit this kind of mapping; write {}", file_.path, node.line, form);
  }

  const std::vector<YamlNode>& Members(const YamlNode& node, std::string_view form) const {
    if (node.kind == Kind::kScalar && node.text.find(':') != std::string::npos) {
      Fail("{}: line {}: the entry below it needs a space after the colon: {}", file_.path, node.line, node.text);
    }
    if (node.kind == Kind::kScalar || (node.kind == Kind::kList && !node.children.empty())) Misshapen(node, form);
    return node.children;
  }

  MappingEntry Entry(const YamlNode& node, std::string_view form) const {
    if (node.kind == Kind::kNull) {
      Fail("{}: line {}: has no name after {}:; add the golden's, or remove the line", file_.path, node.line, node.key);
    }
    if (node.kind != Kind::kScalar || node.key.empty()) Misshapen(node, form);
    return {node.key, node.text, node.line};
  }

  ApiObject ReadObject(const YamlNode& node) const {
    constexpr std::string_view kForm = "- ms_api: NAME, and pt_api: NAME below it";
    ApiObject object;
    for (const YamlNode& member : Members(node, kForm)) {
      const std::string key = Keyword(member.key);
      ApiObject::Half& half = key.starts_with("ms_") ? object.target : object.golden;
      const std::string name = key.starts_with("ms_") || key.starts_with("pt_") ? key.substr(3) : "";
      const auto* const list = std::ranges::find(kListNames, name, &ListName::name);
      if (name == "api") {
        if (member.kind != Kind::kScalar) Misshapen(member, kForm);
        half.api = &member;
      } else if (list != std::end(kListNames)) {
        AddItems(member, half.lists[list->list]);
      } else {
        warnings_.push_back(Format("{}: line {}: the key {} is unknown and ignored; the nearest is {}", file_.path,
                                   member.line, member.key, NearestName(member.key, ListKeys)));
      }
    }
    if (object.target.api == nullptr || object.golden.api == nullptr) Misshapen(node, kForm);
    return object;
  }

  static void ListKeys(const NameVisitor& visit) {
    for (const std::string side : {"ms_", "pt_"}) {
      visit(side + "api");
      for (const ListName& list : kListNames) visit(std::string(side).append(list.name));
    }
  }

  void AddItems(const YamlNode& list, std::vector<const YamlNode*>& items) const {
    for (const YamlNode& item : list.kind == Kind::kList ? std::span(list.children) : std::span(&list, 1)) {
      if (!item.children.empty()) Misshapen(item, "a list of positions or keywords, such as [0, 1, dim]");
      if (item.kind == Kind::kScalar) items.push_back(&item);
    }
  }

  bool AddSlots(ApiObject& object, MappingEntry& entry) const {
    for (const ListName& list : kListNames) {
      const std::vector<const YamlNode*> target = std::exchange(object.target.lists[list.list], {});
      const std::vector<const YamlNode*> golden = std::exchange(object.golden.lists[list.list], {});
      if (target.size() != golden.size()) {
        warnings_.push_back(
            Format("{0}: line {1}: is ignored, as ms_{2} lists {3} and pt_{2} lists {4}; give each a partner",
                   file_.path, entry.line, list.name, target.size(), golden.size()));
        return false;
      }
      for (size_t i = 0; i < target.size(); ++i) {
        entry.slots.push_back(
            {.target = target[i]->text, .golden = golden[i]->text, .line = target[i]->line, .list = list.list});
      }
    }
    return true;
  }

  std::vector<std::string>& warnings_;
  MappingFile file_;
  YamlNode root_;
};

}  // namespace

Mappings ReadMappings(const MappingPaths& paths) {
  Mappings mappings;
  if (paths.data) mappings.data = Reader(*paths.data, mappings.warnings).Data();
  if (paths.cell) mappings.cell = Reader(*paths.cell, mappings.warnings).Cell();
  if (paths.api) mappings.api = Reader(*paths.api, mappings.warnings).Api();
  if (paths.layer) mappings.layer = Reader(*paths.layer, mappings.warnings).Layer();
  return mappings;
}

}  // namespace opdiff
