#include "report/graph_listing.h"

#include "base/format.h"
#include "base/text.h"
#include "formats/text/json_text.h"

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

Json OutputJson(const TensorDescriptor& output) {
  return Json::Object({{"dtype", DTypeName(output)},
                       {"shape", Json::Each(LogicalShape(output))},
                       {"layout", output.layout},
                       {"stored_shape", Json::Each(output.shape)}});
}

Json OpJson(const std::string& graph, const GraphOp& op) {
  return Json::Object({{"graph", graph},
                       {"name", op.name},
                       {"type", op.type},
                       {"originals", Json::Each(Originals(op))},
                       {"inputs", Json::Each(op.inputs)},
                       {"outputs", Json::Each(op.output_descriptors, OutputJson)}});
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
  std::string lines;
  for (const ascend::Graph& graph : model.graphs) {
    for (const GraphOp& op : graph.ops)
      lines += (lines.empty() ? "\n    " : ",\n    ") + OpJson(graph.name, op).Spaced(0);
  }
  return Format("{{\n  \"operators\": [{}\n  ]\n}}\n", lines);
}

}  // namespace opdiff
