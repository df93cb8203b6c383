#include "report/graph_listing.h"

#include "base/format.h"
#include "base/text.h"
#include "formats/json.h"

namespace opdiff {
namespace {

using ascend::GraphOp;
using ascend::TensorDescriptor;

// An operator that lists none is the original itself. One whose list is empty was added by the compiler.
std::vector<std::string> Originals(const GraphOp& op) {
  const ascend::Attribute* listed = op.attributes.Find("_datadump_original_op_names");
  if (listed == nullptr) return {op.name};
  std::vector<std::string> names = listed->texts;
  std::erase(names, "");
  return names;
}

// As everywhere else in opdiff: DT_FLOAT16 is float16.
std::string DTypeName(const TensorDescriptor& output) {
  const std::string name = Lowercase(output.dtype.substr(output.dtype.starts_with("DT_") ? 3 : 0));
  if (name == "float") return "float32";
  if (name == "double") return "float64";
  if (name == "bf16") return "bfloat16";
  return name.empty() ? "undefined" : name;
}

const Shape& LogicalShape(const TensorDescriptor& output) {
  const ascend::Attribute* original = output.attributes.Find("origin_shape");
  return original != nullptr && !original->integers.empty() ? original->integers : output.shape;
}

std::string OpLines(const GraphOp& op) {
  std::string text = Format("  {}  {}\n", Printable(op.name), Printable(op.type));
  if (const std::vector<std::string> originals = Originals(op); originals != std::vector{op.name}) {
    text += originals.empty() ? "    added by the compiler\n"
                              : Format("    stands for {}\n", Printable(Listed(originals, originals.size())));
  }
  for (size_t i = 0; i < op.output_descriptors.size(); ++i) {
    const TensorDescriptor& output = op.output_descriptors[i];
    const Shape& shape = LogicalShape(output);
    const std::string stored =
        shape == output.shape ? output.layout : Format("stored as {} {}", output.layout, ShapeText(output.shape));
    text += Format("    output {}  {} {}{}\n", i, Printable(DTypeName(output)), ShapeText(shape),
                   stored.empty() ? "" : "  " + Printable(stored));
  }
  return text;
}

void AppendTexts(std::string& json, const std::vector<std::string>& texts) {
  json += '[';
  for (size_t i = 0; i < texts.size(); ++i) AppendJsonString(json += i > 0 ? ", " : "", texts[i]);
  json += ']';
}

void AppendOp(std::string& json, const std::string& graph, const GraphOp& op) {
  AppendJsonString(json += "{\"graph\": ", graph);
  AppendJsonString(json += ", \"name\": ", op.name);
  AppendJsonString(json += ", \"type\": ", op.type);
  AppendTexts(json += ", \"originals\": ", Originals(op));
  AppendTexts(json += ", \"inputs\": ", op.inputs);
  json += ", \"outputs\": [";
  for (const TensorDescriptor& output : op.output_descriptors) {
    AppendJsonString(json += json.back() == '[' ? "{\"dtype\": " : ", {\"dtype\": ", DTypeName(output));
    AppendShape(json += ", \"shape\": ", LogicalShape(output));
    AppendJsonString(json += ", \"layout\": ", output.layout);
    AppendShape(json += ", \"stored_shape\": ", output.shape);
    json += '}';
  }
  json += "]}";
}

}  // namespace

std::string GraphListing(const ascend::CompiledModel& model) {
  std::string text;
  for (const ascend::Graph& graph : model.graphs) {
    text += Format("{}{}: {} in graph {}\n", text.empty() ? "" : "\n", Printable(model.origin),
                   Counted(graph.ops.size(), "operator"), Printable(graph.name));
    for (const GraphOp& op : graph.ops) text += OpLines(op);
  }
  return text;
}

std::string GraphListingJson(const ascend::CompiledModel& model) {
  std::string json = "{\"operators\": [";
  for (const ascend::Graph& graph : model.graphs) {
    for (const GraphOp& op : graph.ops) AppendOp(json += json.back() == '[' ? "\n  " : ",\n  ", graph.name, op);
  }
  return json + "\n]}\n";
}

}  // namespace opdiff
