#include "formats/ascend/graph.h"
#include "formats/text/json_text.h"

namespace opdiff::ascend {
namespace {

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

std::string CompiledModelJson(const CompiledModel& model) {
  const Json graphs = Json::Each(model.graphs, GraphJson);
  return Object({{"name", model.name}, {"attr", AttributesJson(model.attributes)}, {"graph", graphs}}).text() + "\n";
}

}  // namespace opdiff::ascend
