#include "base/format.h"
#include "formats/ascend/graph.h"
#include "formats/text/json.h"

namespace opdiff::ascend {
namespace {

// Empty for no items, since atc leaves out whatever is empty.
template <typename Items, typename Write>
std::string List(const Items& items, Write write) {
  std::string json;
  for (const auto& item : items) json.append(json.empty() ? "[" : ",").append(write(item));
  return json.empty() ? json : json + "]";
}

std::string Object(std::initializer_list<std::pair<std::string_view, std::string>> members) {
  std::string json = "{";
  for (const auto& [key, value] : members) {
    if (!value.empty()) json += Format("{}\"{}\":{}", json.size() > 1 ? "," : "", key, value);
  }
  return json + "}";
}

std::string Number(int64_t number) { return std::to_string(number); }

std::string AttributesJson(const Attributes& attributes);

std::string ValueJson(const Attribute& attribute) {
  const auto number = [&](int64_t value) { return !attribute.is_bool ? Number(value) : value != 0 ? "true" : "false"; };
  const std::string_view numbers = attribute.is_bool ? "b" : "i";
  if (attribute.is_list) {
    return Object(
        {{"list", Object({{"s", List(attribute.texts, JsonString)}, {numbers, List(attribute.integers, number)}})}});
  }
  if (!attribute.texts.empty()) return Object({{"s", JsonString(attribute.texts[0])}});
  if (!attribute.integers.empty()) return Object({{numbers, number(attribute.integers[0])}});
  if (attribute.members.items.empty()) return "null";
  return Object({{"func", Object({{"attr", AttributesJson(attribute.members)}})}});
}

std::string AttributesJson(const Attributes& attributes) {
  return List(attributes.items, [](const Attribute& attribute) {
    return Object({{"key", JsonString(attribute.key)}, {"value", ValueJson(attribute)}});
  });
}

std::string DescriptorJson(const TensorDescriptor& tensor) {
  return Object({{"attr", AttributesJson(tensor.attributes)},
                 {"dtype", tensor.dtype.empty() ? "" : JsonString(tensor.dtype)},
                 {"layout", tensor.layout.empty() ? "" : JsonString(tensor.layout)},
                 {"shape", tensor.shape.empty() ? "" : Object({{"dim", List(tensor.shape, Number)}})}});
}

std::string OpJson(const GraphOp& op) {
  return "\n" + Object({{"name", JsonString(op.name)},
                        {"type", JsonString(op.type)},
                        {"id", op.id == 0 ? "" : Number(op.id)},
                        {"input", List(op.inputs, JsonString)},
                        {"subgraph_name", List(op.subgraphs, JsonString)},
                        {"attr", AttributesJson(op.attributes)},
                        {"input_desc", List(op.input_descriptors, DescriptorJson)},
                        {"output_desc", List(op.output_descriptors, DescriptorJson)}});
}

}  // namespace

std::string CompiledModelJson(const CompiledModel& model) {
  const auto graph_json = [](const Graph& graph) {
    return Object({{"name", JsonString(graph.name)}, {"op", List(graph.ops, OpJson)}});
  };
  return Object({{"name", JsonString(model.name)},
                 {"attr", AttributesJson(model.attributes)},
                 {"graph", List(model.graphs, graph_json)}}) +
         "\n";
}

}  // namespace opdiff::ascend
