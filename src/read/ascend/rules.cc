#include "read/ascend/rules.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "base/format.h"
#include "base/graph_order.h"
#include "base/text.h"
#include "read/ascend/folder.h"
#include "tensor/layout.h"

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
  op.has_results = !source.output_descriptors.empty();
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

// Equal for the operators of one group.
std::string GroupKey(const RuleOp& op) {
  if (!op.l1_group.empty()) return op.l1_group;
  if (op.originals.size() == 1 && op.originals[0].empty()) return '\0' + op.name;
  std::string key;
  for (const std::string& original : op.originals) key.append(1, '\0').append(original);
  return key;
}

// The operators, with their edges resolved through subgraphs, and the model's outputs.
Rules LoadOps(const CompiledModel& model, std::optional<int64_t> batch) {
  Rules rules{.file = model.origin};
  const std::vector<const Graph*> graphs = GraphsOfBatch(model, batch);
  std::unordered_set<std::string> seen;
  std::unordered_map<std::string_view, uint32_t> ends;  // The NetOutput operators, by the name of their graph.
  std::vector<const GraphOp*> sources;
  size_t root_ops = 0;
  for (const Graph* graph : graphs) {
    for (const GraphOp& source : graph->ops) {
      if (batch && BatchOf(source).value_or(*batch) != *batch) continue;
      RuleOp op = LoadOp(source);
      // The slices of an operator are one operator.
      if (!seen.insert(GroupKey(op) + '\n' + op.name).second) continue;
      if (op.type == "NetOutput") ends.emplace(graph->name, rules.ops.size());
      rules.ops.push_back(std::move(op));
      sources.push_back(&source);
    }
    if (graph == graphs.front()) root_ops = rules.ops.size();
  }
  for (size_t i = 0; i < sources.size(); ++i) {
    for (const std::string& subgraph : sources[i]->subgraphs) {
      if (const auto end = ends.find(subgraph); end != ends.end()) rules.ops[i].subgraph_ends.push_back(end->second);
    }
  }
  ResolveEdges(ConnectSubgraphs(graphs), rules);
  FindResults(root_ops, rules);
  return rules;
}

using Words = std::initializer_list<std::string_view>;

std::vector<uint32_t> OrderOf(const std::vector<RuleOp>& ops) {
  std::vector<std::vector<uint32_t>> readers(ops.size());
  for (uint32_t i = 0; i < ops.size(); ++i) {
    for (const Edge& edge : ops[i].inputs) {
      if (edge.op != kNoIndex) readers[edge.op].push_back(i);
    }
  }
  return ProducersFirst(readers).nodes;
}

// A model with gears looks up its inputs' sizes in a table. The compiler lists no originals for those operators.
void MarkGearSelectors(Rules& rules) {
  for (const uint32_t index : rules.order) {
    RuleOp& op = rules.ops[index];
    const bool looks_up = IsOneOf(op.type, {"Data", "Const", "Constant", "MapIndex", "GetDynamicDims"}) &&
                          (Contains(op.name, "ascend_mbatch_shape_") || Contains(op.name, "ascend_mbatch_get_"));
    const bool copies_one =
        op.IsCopy() && !op.inputs.empty() && op.inputs[0].op != kNoIndex && rules.ops[op.inputs[0].op].selects_gear;
    op.selects_gear = looks_up || copies_one;
  }
}

void FillOrigins(Rules& rules) {
  for (RuleOp& op : rules.ops) {
    // A constant that was folded out of an operator's weights keeps the origin of that operator's result.
    const bool folded = op.IsConstant() && (!op.lists_originals || op.originals[0].empty());
    const bool alone = op.originals.size() == 1 && rules.groups[op.group].ops.size() == 1;
    const bool is_its_original = !op.lists_originals || alone;
    if (is_its_original && op.outputs.empty()) op.outputs.emplace_back();
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      Origin& own = op.outputs[i].own;
      if (folded && own.op != op.originals[0]) {
        own.op.clear();
        own.index = static_cast<int64_t>(i);
      }
      own.computed = !op.IsConstant() && !op.IsModelInput() && !op.selects_gear;
      if (!own.op.empty() || !is_its_original) continue;
      own.op = op.originals[0];
      own.assumed = !op.lists_originals;
    }
  }
}

// The compiler drops a Reshape without a trace, so a copy may have other axes than its source.
Origin InOwnShape(Origin source, const RuleOutput& copy) {
  if (copy.own.shape.empty() || copy.own.layout.empty()) return source;
  // In the tiles of a matrix, a row is not a column.
  const bool in_matrices = IsFractalNz(ParseLayout(copy.stored_layout).value_or(Layout::kNd));
  if (!in_matrices && SameSqueezed(copy.own.shape, source.shape)) return source;
  source.shape = copy.own.shape;
  if (source.layout != "ND" || copy.stored_layout != copy.own.layout) source.layout = copy.own.layout;
  return source;
}

bool HasMark(const RuleOp& op, Words marks) {
  const auto marked = [&](const std::string& name) {
    return std::ranges::any_of(marks, [&](std::string_view mark) { return Contains(name, mark); });
  };
  return marked(op.name) || std::ranges::any_of(op.originals, marked);
}

// The quantizing tool marks the operators that it adds by their names. A region runs from one mark to the other.
void MarkQuantized(Rules& rules) {
  std::vector<std::vector<bool>> open(rules.ops.size());
  for (const uint32_t index : rules.order) {
    RuleOp& op = rules.ops[index];
    const bool opens = HasMark(op, {"_quant_layer", "/AscendQuant", "/AscendWeightQuant", ".quant", ".weight_quant"});
    const bool closes =
        HasMark(op, {"_dequant_layer", "_anti_quant_layer", "/AscendDequant", "/AntiQuant", ".dequant", ".anti_quant"});
    bool inside = false;
    bool reads_codes = false;
    for (const Edge& edge : op.inputs) {
      if (edge.op == kNoIndex) continue;
      inside = inside || (edge.index < std::ssize(open[edge.op]) && open[edge.op][edge.index]);
      reads_codes = reads_codes || rules.ops[edge.op].IsQuantized(edge.index);
    }
    for (RuleOutput& output : op.outputs) {
      const bool closed = closes && IsOneOf(output.dtype, {"DT_FLOAT16", "DT_FLOAT", "DT_BF16"});
      open[index].push_back((opens && output.dtype == "DT_INT8") || (inside && !closed));
      op.between_quantizers = op.between_quantizers || (inside && !closed);
      output.quantized = open[index].back() || op.type == "AscendQuant" ||
                         (reads_codes && IsOneOf(output.dtype, {"DT_INT8", "DT_INT32"}));
    }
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

bool RuleOp::IsConstant() const { return IsOneOf(type, {"Const", "Constant", "FileConstant", "Variable"}); }

bool IsModelInputType(std::string_view type) { return IsOneOf(type, {"Data", "AippData", "RefData"}); }

bool RuleOp::IsModelInput() const { return IsModelInputType(type); }

bool RuleOp::Computes() const {
  return !IsConstant() && !IsModelInput() && !selects_gear &&
         !IsOneOf(type, {"NetOutput", "NoOp", "PartitionedCall", "Case", "If", "While", "SwitchN", "Merge", "MapIndex",
                         "Send", "Recv", "Reshape", "Squeeze", "Unsqueeze", "ExpandDims", "ReFormat", "AtomicAddrClean",
                         "DynamicAtomicAddrClean", "MemSet"});
}

bool RuleOp::IsCopy() const {
  if (type != "Cast" && type != "TransData") return false;
  return lists_originals ? originals[0].empty() : type == "TransData" || name.starts_with("trans_");
}

bool RuleOp::IsInner() const {
  return multiop && std::ranges::all_of(outputs, [](const RuleOutput& output) { return output.own.op.empty(); });
}

Origin RuleOp::OriginOf(int64_t output) const {
  if (output < std::ssize(outputs)) return outputs[output].origin;
  if (outputs.empty() || originals.size() > 1 || outputs[0].origin.op != originals[0]) return {};
  return {.op = originals[0], .index = output, .assumed = !lists_originals};
}

bool RuleOp::IsQuantized(int64_t output) const { return output < std::ssize(outputs) && outputs[output].quantized; }

Origin Rules::OriginOfInput(const RuleOp& op, size_t input) const {
  if (input >= op.inputs.size() || op.inputs[input].op == kNoIndex) return {};
  const RuleOp& producer = ops[op.inputs[input].op];
  Origin origin = producer.OriginOf(op.inputs[input].index);
  const bool copied = origin.op.empty() && op.IsCopy() && !op.OriginOf(static_cast<int64_t>(input)).op.empty();
  return copied ? op.OriginOf(static_cast<int64_t>(input)) : origin;
}

void FormGroups(std::span<const uint32_t> ops, Rules& rules) {
  std::unordered_map<std::string, uint32_t> numbers;
  rules.groups.clear();
  for (const uint32_t index : ops) {
    RuleOp& op = rules.ops[index];
    op.group = numbers.try_emplace(GroupKey(op), numbers.size()).first->second;
    if (op.group == rules.groups.size()) rules.groups.push_back({.l1 = !op.l1_group.empty()});
    rules.groups[op.group].ops.push_back(index);
  }
}

void TraceCopies(Rules& rules) {
  std::vector<bool> constant(rules.ops.size());
  for (const uint32_t index : rules.order) {
    RuleOp& op = rules.ops[index];
    constant[index] = op.IsConstant();
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      RuleOutput& output = op.outputs[i];
      output.origin = output.own;
      if (!op.IsCopy() || i >= op.inputs.size() || op.inputs[i].op == kNoIndex) continue;
      const Origin source = rules.ops[op.inputs[i].op].OriginOf(op.inputs[i].index);
      constant[index] = constant[op.inputs[i].op];
      const bool named = !output.own.op.empty() && !output.own.assumed && !constant[index];
      if (!named || (!source.op.empty() && (!source.assumed || source.op == output.own.op)))
        output.origin = InOwnShape(source, output);
    }
  }
}

void NameSourcesOfCopies(Rules& rules) {
  for (size_t place = rules.order.size(); place-- > 0;) {
    const RuleOp& copy = rules.ops[rules.order[place]];
    if (!copy.IsCopy() || copy.inputs.empty() || copy.inputs[0].op == kNoIndex) continue;
    std::vector<RuleOutput>& outputs = rules.ops[copy.inputs[0].op].outputs;
    const Origin named = copy.OriginOf(0);
    if (named.op.empty() || copy.inputs[0].index >= std::ssize(outputs)) continue;
    RuleOutput& source = outputs[copy.inputs[0].index];
    if (source.origin.op.empty() || (source.origin.assumed && !named.assumed))
      source.origin = InOwnShape(named, source);
  }
}

Rules MakeRules(const CompiledModel& model, std::optional<int64_t> batch) {
  Rules rules = LoadOps(model, batch);
  std::vector<uint32_t> all(rules.ops.size());
  std::iota(all.begin(), all.end(), 0);
  FormGroups(all, rules);
  rules.order = OrderOf(rules.ops);
  MarkGearSelectors(rules);
  FillOrigins(rules);
  TraceCopies(rules);
  MarkQuantized(rules);
  return rules;
}

}  // namespace opdiff::ascend
