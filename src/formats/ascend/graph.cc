#include "formats/ascend/graph.h"

#include <algorithm>
#include <charconv>
#include <variant>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/ascend/graph_text.h"
#include "formats/text/json.h"
#include "formats/text/json_text.h"

namespace opdiff::ascend {
namespace {

// atc's JSON is the ModelDef under its field names, with each map as an array of {"key", "value"}. It can have
// hundreds of megabytes, so it is streamed.
//
// The JSON in an .om2 has the ModelDef under "model", and each map as an object. There an attribute is a bare text,
// number or bool, or else {"type", "value"}.

using Texts = std::vector<std::string>;
using Integers = std::vector<int64_t>;

struct ShapeOf {
  Shape* shape;
};
struct ValueOf {
  Attribute* attribute;
};
struct TypedValueOf {
  Attribute* attribute;
};
// What an open object or array fills. Nothing is added beside it while it is open, so the pointers stay valid.
using Place = std::variant<std::monostate, CompiledModel*, std::vector<Graph>*, Graph*, std::vector<GraphOp>*, GraphOp*,
                           std::vector<TensorDescriptor>*, TensorDescriptor*, ShapeOf, Attributes*, Attribute*, ValueOf,
                           TypedValueOf, Texts*, Integers*>;

// Protobuf's own printer quotes 64-bit numbers.
std::optional<int64_t> IntegerOf(const JsonLeaf& leaf) {
  if (leaf.type == JsonType::kInteger || leaf.type == JsonType::kBool) return leaf.integer;
  int64_t number = 0;
  const char* end = leaf.text.data() + leaf.text.size();
  const auto [stop, error] = std::from_chars(leaf.text.data(), end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

// The place for the object or array `key` within another.
struct Opener {
  std::string_view key;

  Place operator()(CompiledModel* model) const {
    if (key == "model") return model;
    return key == "graph" ? Place(&model->graphs) : key == "attr" ? Place(&model->attributes) : Place();
  }
  Place operator()(Graph* graph) const { return key == "op" ? Place(&graph->ops) : Place(); }
  Place operator()(GraphOp* op) const {
    if (key == "input") return &op->inputs;
    if (key == "input_desc") return &op->input_descriptors;
    if (key == "output_desc") return &op->output_descriptors;
    if (key == "subgraph_name") return &op->subgraphs;
    return key == "attr" ? Place(&op->attributes) : Place();
  }
  Place operator()(TensorDescriptor* tensor) const {
    return key == "shape" ? Place(ShapeOf{&tensor->shape}) : key == "attr" ? Place(&tensor->attributes) : Place();
  }
  Place operator()(ShapeOf of) const { return key == "dim" ? Place(of.shape) : Place(); }
  Place operator()(Attributes* attributes) const {
    Attribute* attribute = &attributes->items.emplace_back(Attribute{.key = std::string(key)});
    return key.empty() ? Place(attribute) : Place(TypedValueOf{attribute});
  }
  Place operator()(TypedValueOf of) const {
    return key == "value" ? Place(of) : key == "attr" ? Place(&of.attribute->members) : Place();
  }
  Place operator()(Attribute* attribute) const { return key == "value" ? Place(ValueOf{attribute}) : Place(); }
  Place operator()(ValueOf of) const {
    of.attribute->is_list = of.attribute->is_list || key == "list";
    of.attribute->is_bool = of.attribute->is_bool || key == "b";
    if (key == "list" || key == "func") return of;
    if (key == "s") return &of.attribute->texts;
    if (key == "i" || key == "b") return &of.attribute->integers;
    return key == "attr" ? Place(&of.attribute->members) : Place();
  }
  template <typename Item>
  Place operator()(std::vector<Item>* items) const {
    if constexpr (std::is_constructible_v<Place, Item*>) return &items->emplace_back();
    return {};
  }
  Place operator()(std::monostate) const { return {}; }
};

// Stores the number or text `key`.
struct Setter {
  std::string_view key;
  const JsonLeaf& leaf;

  void Set(std::string_view name, std::string& text) const {
    if (key == name) text = leaf.text;
  }

  void AddBare(Attribute& attribute) const {
    attribute.is_bool = leaf.type == JsonType::kBool;
    if (leaf.type == JsonType::kString) attribute.texts.emplace_back(leaf.text);
    if (leaf.type == JsonType::kInteger || attribute.is_bool) attribute.integers.push_back(leaf.integer);
  }

  void operator()(CompiledModel* model) const { Set("name", model->name); }
  void operator()(Graph* graph) const { Set("name", graph->name); }
  void operator()(GraphOp* op) const {
    Set("name", op->name);
    Set("type", op->type);
    if (key == "id") op->id = IntegerOf(leaf).value_or(0);
  }
  void operator()(TensorDescriptor* tensor) const {
    Set("dtype", tensor->dtype);
    Set("layout", tensor->layout);
  }
  void operator()(Attribute* attribute) const { Set("key", attribute->key); }
  void operator()(ValueOf of) const {
    of.attribute->is_bool = of.attribute->is_bool || key == "b";
    if (key == "s") (*this)(&of.attribute->texts);
    if (key == "i" || key == "b") (*this)(&of.attribute->integers);
  }
  void operator()(Attributes* attributes) const {
    if (!key.empty()) AddBare(attributes->items.emplace_back(Attribute{.key = std::string(key)}));
  }
  void operator()(TypedValueOf of) const {
    if (key == "type" && leaf.text.starts_with("list")) of.attribute->is_list = true;
    if (key.empty()) AddBare(*of.attribute);
  }
  void operator()(Texts* texts) const { texts->emplace_back(leaf.text); }
  void operator()(Integers* integers) const {
    if (const std::optional<int64_t> number = IntegerOf(leaf)) integers->push_back(*number);
  }
  template <typename Other>
  void operator()(Other /*unused*/) const {}
};

class Builder final : public JsonHandler {
 public:
  explicit Builder(CompiledModel& model) : model_(model) {}

  void Key(std::string_view key) override { key_ = key; }
  void Leaf(const JsonLeaf& leaf) override {
    if (!open_.empty() && leaf.type != JsonType::kNull) std::visit(Setter{key_, leaf}, open_.back());
    key_.clear();
  }
  void Open(bool /*is_object*/) override {
    open_.push_back(open_.empty()                ? Place(&model_)
                    : open_.size() > kMaxNesting ? Place()
                                                 : std::visit(Opener{key_}, open_.back()));
    key_.clear();
  }
  void Close() override { open_.pop_back(); }

 private:
  CompiledModel& model_;
  std::vector<Place> open_;
  std::string key_;
};

CompiledModel ReadGraphText(const std::shared_ptr<const ByteSource>& file) {
  CompiledModel model;
  Builder builder(model);
  ParseGraphText(file, builder);
  return model;
}

// Members that are null or an empty list are left out, as atc does.
Json Object(std::initializer_list<std::pair<std::string_view, Json>> members) {
  Json object = Json::Object({});
  for (const auto& [key, value] : members) {
    if (value.text() != "null" && value.text() != "[]") object.Add(key, value);
  }
  return object;
}

Json AttributesJson(const Attributes& attributes);

Json ValueJson(const Attribute& attribute) {
  const auto number = [&](int64_t value) { return attribute.is_bool ? Json(value != 0) : Json(value); };
  const std::string_view numbers = attribute.is_bool ? "b" : "i";
  if (attribute.is_list)
    return Object(
        {{"list", Object({{"s", Json::Each(attribute.texts)}, {numbers, Json::Each(attribute.integers, number)}})}});
  if (!attribute.texts.empty()) return Object({{"s", attribute.texts[0]}});
  if (!attribute.integers.empty()) return Object({{numbers, number(attribute.integers[0])}});
  if (attribute.members.items.empty()) return {};
  return Object({{"func", Object({{"attr", AttributesJson(attribute.members)}})}});
}

Json AttributesJson(const Attributes& attributes) {
  return Json::Each(attributes.items, [](const Attribute& attribute) {
    return Json::Object({{"key", attribute.key}, {"value", ValueJson(attribute)}});
  });
}

Json DescriptorJson(const TensorDescriptor& tensor) {
  return Object({{"attr", AttributesJson(tensor.attributes)},
                 {"dtype", tensor.dtype.empty() ? Json() : tensor.dtype},
                 {"layout", tensor.layout.empty() ? Json() : tensor.layout},
                 {"shape", tensor.shape.empty() ? Json() : Object({{"dim", Json::Each(tensor.shape)}})}});
}

// Each operator starts a line.
Json OpJson(const GraphOp& op) {
  const Json json = Object({{"name", op.name},
                            {"type", op.type},
                            {"id", op.id == 0 ? Json() : op.id},
                            {"input", Json::Each(op.inputs)},
                            {"subgraph_name", Json::Each(op.subgraphs)},
                            {"attr", AttributesJson(op.attributes)},
                            {"input_desc", Json::Each(op.input_descriptors, DescriptorJson)},
                            {"output_desc", Json::Each(op.output_descriptors, DescriptorJson)}});
  return Json::Raw("\n" + json.text());
}

Json GraphJson(const Graph& graph) { return Object({{"name", graph.name}, {"op", Json::Each(graph.ops, OpJson)}}); }

}  // namespace

const Attribute* Attributes::Find(std::string_view key) const {
  const auto found = std::find_if(items.begin(), items.end(), [&](const Attribute& item) { return item.key == key; });
  return found == items.end() ? nullptr : &*found;
}

std::string_view Attributes::Text(std::string_view key) const {
  const Attribute* item = Find(key);
  return item != nullptr && !item->is_list && !item->texts.empty() ? item->texts[0] : std::string_view();
}

std::optional<int64_t> Attributes::Integer(std::string_view key) const {
  const Attribute* item = Find(key);
  if (item == nullptr || item->is_list || item->integers.empty()) return std::nullopt;
  return item->integers[0];
}

CompiledModel ReadCompiledModel(const Path& path) {
  const auto file = std::make_shared<const File>(path);
  CompiledModel model = LooksLikeOm(*file)          ? ReadOm(*file)
                        : LooksLikeGraphText(*file) ? ReadGraphText(file)
                                                    : ReadGraphJson(*file, 0, file->size_bytes());
  model.origin = path;
  if (std::all_of(model.graphs.begin(), model.graphs.end(), [](const Graph& graph) { return graph.ops.empty(); })) {
    Fail("{}: holds no graph with operators; give the model's .om file, or what atc --mode=1 writes from it",
         path.native());
  }
  return model;
}

std::string PlainDTypeName(std::string_view graph_dtype) {
  const std::string name = Lowercase(graph_dtype.substr(graph_dtype.starts_with("DT_") ? 3 : 0));
  if (name == "float") return "float32";
  if (name == "double") return "float64";
  if (name == "bf16") return "bfloat16";
  return name.empty() ? "undefined" : name;
}

CompiledModel ReadGraphJson(const ByteSource& file, uint64_t offset_bytes, uint64_t size_bytes) {
  CompiledModel model;
  Builder builder(model);
  const std::optional<JsonFault> fault = ParseJson(file, offset_bytes, size_bytes, builder);
  if (fault && fault->offset_bytes < 4) {
    Fail("{}: is neither an .om file nor JSON in UTF-8; give the model's .om, or what atc --mode=1 writes from it",
         file.name());
  }
  if (fault) Fail("{}: {}; copy it again, or give the model's .om file", file.name(), fault->what);
  return model;
}

std::string CompiledModelJson(const CompiledModel& model) {
  const Json graphs = Json::Each(model.graphs, GraphJson);
  return Object({{"name", model.name}, {"attr", AttributesJson(model.attributes)}, {"graph", graphs}}).text() + "\n";
}

}  // namespace opdiff::ascend
