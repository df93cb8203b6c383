#include "models/om/outputs.h"

#include <algorithm>

#include "base/limits.h"
#include "base/text.h"
#include "formats/ascend/graph.h"
#include "read/ascend/folder.h"
#include "read/ascend/view.h"
#include "tensor/views.h"

namespace opdiff {
namespace {

using ascend::Graph;
using ascend::GraphOp;
using ascend::TensorDescriptor;

// One output of an operator. `op` is null if the edge leads nowhere.
struct Source {
  const GraphOp* op = nullptr;
  size_t index = 0;
};

Source SourceOf(const Graph& graph, const std::string& edge) {
  const size_t colon = edge.rfind(':');
  const auto op = std::ranges::find(graph.ops, edge.substr(0, colon), &GraphOp::name);
  const std::optional<int64_t> index = ParseCount(edge.substr(colon + 1));
  return op == graph.ops.end() || !index ? Source() : Source{&*op, static_cast<size_t>(*index)};
}

struct GraphOutput {
  Source source;
  const TensorDescriptor* descriptor = nullptr;  // Null if the graph does not describe it.
  size_t place = 0;                              // In a subgraph, among the outputs of the operator that holds it.
};

std::vector<GraphOutput> OutputsOf(const Graph& graph) {
  std::vector<GraphOutput> outputs;
  for (const GraphOp& op : graph.ops) {
    for (size_t i = 0; op.type == "NetOutput" && i < op.inputs.size(); ++i) {
      if (op.inputs[i].empty() || op.inputs[i].ends_with(":-1")) continue;
      GraphOutput output{.source = SourceOf(graph, op.inputs[i]), .place = outputs.size()};
      const auto [producer, index] = output.source;
      if (producer != nullptr && index < producer->output_descriptors.size())
        output.descriptor = &producer->output_descriptors[index];
      if (i < op.input_descriptors.size()) {
        const TensorDescriptor& own = op.input_descriptors[i];
        output.place = own.attributes.Integer("_parent_node_index").value_or(output.place);
        if (!own.dtype.empty()) output.descriptor = &own;
      }
      outputs.push_back(output);
    }
  }
  return outputs;
}

bool CanBeSaved(const GraphOutput& output) {
  constexpr std::string_view kTypes[] = {"float16", "float32", "float64", "int8",   "int16",  "int32",
                                         "int64",   "uint8",   "uint16",  "uint32", "uint64", "bool"};
  if (output.descriptor == nullptr) return true;
  const Shape& shape = output.descriptor->shape;
  // An output of unknown rank may turn out to have no axes.
  return !shape.empty() && shape != Shape{-2} &&
         std::ranges::count(kTypes, ascend::PlainDTypeName(output.descriptor->dtype)) > 0;
}

// The compiler gives these no task, and so no dump.
bool OnlyReshapes(const GraphOp& op) {
  constexpr std::string_view kStarts[] = {"Reshape", "Squeeze", "Unsqueeze", "ExpandDims", "Flatten", "Identity"};
  return !op.inputs.empty() &&
         std::ranges::any_of(kStarts, [&](std::string_view start) { return op.type.starts_with(start); });
}

TensorPtr Dumped(const OmModel& model, const Graph& graph, const Source& source, const std::vector<Path>& folders,
                 size_t depth) {
  if (source.op == nullptr || depth > kMaxGraphNesting) return nullptr;
  const GraphOp& op = *source.op;
  // Where a dump leaves an output out, the places of the others say nothing.
  if (const auto dump = FindDump(op.name, folders);
      dump && dump->outputs.size() == op.output_descriptors.size() && source.index < dump->outputs.size()) {
    const ascend::View view = ascend::LogicalView(dump->outputs[source.index], {});
    return view.tiled ? nullptr : view.Open();
  }
  if (OnlyReshapes(op)) return Dumped(model, graph, SourceOf(graph, op.inputs[0]), folders, depth + 1);
  // Of several gears or branches, only the one that ran has dumps. A loop has many of each operator.
  for (const Graph& inner : model.compiled.graphs) {
    if (op.type == "While" || &inner == &graph || std::ranges::count(op.subgraphs, inner.name) == 0) continue;
    for (const GraphOutput& output : OutputsOf(inner)) {
      if (output.place != source.index) continue;
      if (TensorPtr tensor = Dumped(model, inner, output.source, folders, depth + 1)) return tensor;
    }
  }
  return nullptr;
}

}  // namespace

bool RunnerSavesOutputs(const OmModel& model) {
  return std::ranges::all_of(OutputsOf(model.compiled.graphs.front()), CanBeSaved);
}

std::optional<ascend::Dump> FindDump(const std::string& op, const std::vector<Path>& folders) {
  for (const Path& folder : folders) {
    const ascend::DumpFolder dumps = ascend::IndexDumpFolder(folder, ascend::SliceKeys::kForGraph);
    const ascend::DumpEntry* entry = dumps.Find(ascend::FileSpelling(op));
    if (entry == nullptr) continue;
    ascend::Dump dump = ascend::ReadEntry(*entry);
    // Files spell `a.b` and `a/b` alike.
    const bool of_twin = dump.op_name != op && ascend::FileSpelling(dump.op_name) == ascend::FileSpelling(op);
    if (!of_twin && !dump.outputs.empty()) return dump;
  }
  return std::nullopt;
}

TensorPtr DumpedOutput(const OmModel& model, size_t output, const std::vector<Path>& folders) {
  const Graph& root = model.compiled.graphs.front();
  const GraphOutput wanted = OutputsOf(root).at(output);
  TensorPtr tensor = Dumped(model, root, wanted.source, folders, 0);
  if (tensor == nullptr || wanted.descriptor == nullptr ||
      CountElements(wanted.descriptor->shape) != tensor->elements())
    return tensor;
  return Reshaped(tensor, wanted.descriptor->shape);
}

}  // namespace opdiff
