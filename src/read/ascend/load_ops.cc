#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/format.h"
#include "base/text.h"
#include "read/ascend/dump_name.h"
#include "read/ascend/rule_steps.h"

namespace opdiff::ascend {
namespace {

constexpr std::string_view kBatchMark = "_ascend_mbatch_batch_";

// Nothing for an absent input or an ordering edge. A name may itself hold colons.
std::optional<Edge> ParseEdge(std::string_view text) {
  if (text.empty() || text.ends_with(":-1")) return std::nullopt;
  const size_t colon = text.rfind(':');
  const std::optional<int64_t> index = colon == text.npos ? std::nullopt : ParseCount(text.substr(colon + 1));
  return Edge{.producer = WithoutSliceMarks(index ? text.substr(0, colon) : text), .index = index.value_or(0)};
}

std::optional<int64_t> BatchOf(const GraphOp& op) {
  const std::string_view label = op.attributes.Text("_batch_label");
  if (label.starts_with("Batch_")) return ParseCount(label.substr(6));
  return ascend::BatchOf(op.name);
}

RuleOutput LoadOutput(const TensorDescriptor& descriptor, int64_t position) {
  const Attributes& attributes = descriptor.attributes;
  Origin own{.op = WithoutBatch(attributes.Text("_datadump_origin_name")),
             .index = attributes.Integer("_datadump_origin_output_index").value_or(position),
             .layout = std::string(attributes.Text("_datadump_origin_format"))};
  if (own.index < 0) own.index = position;
  if (own.layout.empty()) own.layout = attributes.Text("origin_format");
  if (const Attribute* shape = attributes.Find("origin_shape")) own.shape = shape->integers;
  if (!CountElements(own.shape)) own.shape.clear();
  return {.own = std::move(own),
          .dtype = descriptor.dtype,
          .stored_layout = descriptor.layout,
          .stored_shape = descriptor.shape,
          .left_out = attributes.Integer("_memory_size_calc_type") == 1 || attributes.Integer("_is_null_output") == 1};
}

// No dump can read the L1 buffer or the unified buffer. `key` names a list with a type of memory for each tensor.
bool IsOnChip(const GraphOp& op, std::string_view key, size_t position) {
  constexpr int64_t kL1 = 1 << 16;
  constexpr int64_t kUnified = 1 << 15;
  const Attribute* types = op.attributes.Find(key);
  if (types == nullptr || position >= types->integers.size()) return false;
  return types->integers[position] == kL1 || types->integers[position] == kUnified;
}

RuleOp LoadOp(const GraphOp& source) {
  RuleOp op{.name = WithoutSliceMarks(source.name), .type = source.type, .id = source.id};
  if (const Attribute* originals = source.attributes.Find("_datadump_original_op_names")) {
    op.lists_originals = true;
    for (const std::string& name : originals->texts) op.originals.push_back(WithoutBatch(name));
  }
  if (op.originals.empty()) op.originals.push_back(op.lists_originals ? "" : WithoutBatch(op.name));
  op.multiop = source.attributes.Integer("_datadump_is_multiop").value_or(0) != 0;
  op.l1_group = source.attributes.Text("_L1_fusion_sub_graph_no");
  for (const std::string& input : source.inputs) {
    std::optional<Edge> edge = ParseEdge(input);
    if (!edge) continue;
    edge->left_out = IsOnChip(source, "_input_memory_type", op.inputs.size());
    op.inputs.push_back(std::move(*edge));
  }
  for (const TensorDescriptor& output : source.output_descriptors) {
    op.outputs.push_back(LoadOutput(output, std::ssize(op.outputs)));
    if (IsOnChip(source, "_output_memory_type", op.outputs.size() - 1)) op.outputs.back().left_out = true;
  }
  return op;
}

// A subgraph's Data is its caller's input, and the caller's outputs are what the subgraph returns.
class Wires {
 public:
  void Connect(const GraphOp& caller, const Graph& subgraph) {
    for (const GraphOp& op : subgraph.ops) {
      const std::optional<int64_t> input = op.attributes.Integer("_parent_node_index");
      if (op.type == "Data" && input && *input >= 0 && *input < std::ssize(caller.inputs)) {
        Add(op.name, 0, caller.inputs[*input]);
      }
      for (size_t i = 0; op.type == "NetOutput" && i < op.inputs.size(); ++i) {
        const bool described = i < op.input_descriptors.size();
        const auto output = described ? op.input_descriptors[i].attributes.Integer("_parent_node_index") : std::nullopt;
        Add(caller.name, output.value_or(static_cast<int64_t>(i)), op.inputs[i]);
      }
    }
  }

  void Follow(Edge& edge) {
    std::vector<Edge*> passed;
    for (auto wire = sources_.find(Key(edge)); wire != sources_.end(); wire = sources_.find(Key(edge))) {
      if (passed.size() > sources_.size() || Key(wire->second) == wire->first) break;  // A loop.
      passed.push_back(&wire->second);
      edge = wire->second;
    }
    for (Edge* source : passed) *source = edge;
  }

 private:
  static std::string Key(const Edge& edge) { return Format("{}:{}", edge.producer, edge.index); }

  void Add(std::string_view op, int64_t output, std::string_view source) {
    if (std::optional<Edge> edge = ParseEdge(source)) {
      sources_.emplace(Key({.producer = WithoutSliceMarks(op), .index = output}), std::move(*edge));
    }
  }

  std::unordered_map<std::string, Edge> sources_;
};

std::vector<const Graph*> GraphsOfBatch(const CompiledModel& model, std::optional<int64_t> batch) {
  std::vector<const Graph*> graphs;
  for (const Graph& graph : model.graphs) {
    const auto in_any = [](const GraphOp& op) { return BatchOf(op).has_value(); };
    const auto in_ours = [&](const GraphOp& op) { return BatchOf(op) == batch; };
    if (!batch || graphs.empty() || std::ranges::none_of(graph.ops, in_any) ||
        std::ranges::any_of(graph.ops, in_ours)) {
      graphs.push_back(&graph);
    }
  }
  return graphs;
}

// With several subgraphs, as in a loop or a branch, the graph alone does not say what flows where.
Wires ConnectSubgraphs(const std::vector<const Graph*>& graphs) {
  std::unordered_map<std::string_view, const Graph*> uncalled;
  for (const Graph* graph : graphs) uncalled.emplace(graph->name, graph);
  Wires wires;
  const auto is_there = [&](const std::string& name) { return uncalled.contains(name); };
  for (const Graph* graph : graphs) {
    for (const GraphOp& op : graph->ops) {
      if (std::ranges::count_if(op.subgraphs, is_there) != 1) continue;
      wires.Connect(op, *uncalled.extract(*std::ranges::find_if(op.subgraphs, is_there)).mapped());
    }
  }
  return wires;
}

void ResolveEdges(Wires wires, Rules& rules) {
  std::unordered_map<std::string_view, uint32_t> by_name;
  for (uint32_t i = 0; i < rules.ops.size(); ++i) by_name.emplace(rules.ops[i].name, i);
  for (RuleOp& op : rules.ops) {
    for (Edge& edge : op.inputs) {
      const bool left_out = edge.left_out;
      wires.Follow(edge);
      edge.left_out = left_out;
      if (const auto found = by_name.find(edge.producer); found != by_name.end()) edge.op = found->second;
    }
  }
}

// What the root graph returns. Without a NetOutput, that is whatever nothing reads.
void FindResults(size_t root_ops, Rules& rules) {
  std::vector<bool> is_read(rules.ops.size());
  for (size_t i = 0; i < rules.ops.size(); ++i) {
    for (const Edge& edge : rules.ops[i].inputs) {
      if (edge.op == kNoIndex) continue;
      is_read[edge.op] = true;
      if (i < root_ops && rules.ops[i].type == "NetOutput") rules.results.push_back(edge);
    }
  }
  if (!rules.results.empty()) return;
  for (uint32_t i = 0; i < root_ops; ++i) {
    if (!is_read[i] && rules.ops[i].Computes()) rules.results.push_back({rules.ops[i].name, i});
  }
}

}  // namespace

std::optional<int64_t> BatchOf(std::string_view name) {
  const size_t at = name.rfind(kBatchMark);
  if (at == name.npos) return std::nullopt;
  name.remove_prefix(at + kBatchMark.size());
  return ParseCount(name.substr(0, name.find_first_not_of("0123456789")));
}

std::string WithoutBatch(std::string_view name) {
  std::string kept;
  for (size_t at = name.find(kBatchMark); at != name.npos; at = name.find(kBatchMark)) {
    kept += name.substr(0, at);
    name.remove_prefix(std::min(name.find_first_not_of("0123456789", at + kBatchMark.size()), name.size()));
  }
  return kept.append(name);
}

Rules LoadOps(const CompiledModel& model, std::optional<int64_t> batch) {
  Rules rules{.file = model.origin};
  const std::vector<const Graph*> graphs = GraphsOfBatch(model, batch);
  std::unordered_set<std::string> seen;
  size_t root_ops = 0;
  for (const Graph* graph : graphs) {
    for (const GraphOp& source : graph->ops) {
      if (batch && BatchOf(source).value_or(*batch) != *batch) continue;
      RuleOp op = LoadOp(source);
      // The slices of an operator are one operator.
      if (seen.insert(GroupKey(op) + '\n' + op.name).second) rules.ops.push_back(std::move(op));
    }
    if (graph == graphs.front()) root_ops = rules.ops.size();
  }
  ResolveEdges(ConnectSubgraphs(graphs), rules);
  FindResults(root_ops, rules);
  return rules;
}

}  // namespace opdiff::ascend
