#include "read/ascend/rules.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "base/graph_order.h"
#include "base/text.h"
#include "read/ascend/rule_steps.h"
#include "tensor/layout.h"

namespace opdiff::ascend {
namespace {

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

std::string GroupKey(const RuleOp& op) {
  if (!op.l1_group.empty()) return op.l1_group;
  if (op.originals.size() == 1 && op.originals[0].empty()) return '\0' + op.name;
  std::string key;
  for (const std::string& original : op.originals) key.append(1, '\0').append(original);
  return key;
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
