#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/format.h"
#include "base/text.h"
#include "read/ascend/draft.h"

namespace opdiff::ascend {
namespace {

constexpr std::string_view kOtherBuild = "give the graph of the build that made these dumps";

class Drafter {
 public:
  Drafter(const Rules& rules, const DumpSet& dumps, DraftOptions options)
      : rules_(rules),
        dumps_(dumps),
        literal_(options.literal),
        gear_selectors_(options.gear_selectors || options.literal),
        records_(RecordsOf(rules, dumps)),
        places_(rules.ops.size(), kNoIndex) {}

  Draft Make() && {
    CheckNames();
    const std::vector<bool> kept = OpsToKeep();
    for (const uint32_t index : rules_.order) {
      if (kept[index]) AddOp(index);
    }
    if (!misfits_.empty()) {
      draft_.gaps.push_back(
          misfits_.size() == 1 ? misfits_[0] : Format("{} (and {} more like it)", misfits_[0], misfits_.size() - 1));
    }
    return std::move(draft_);
  }

 private:
  void CheckNames() {
    std::vector<bool> known(dumps_.records().size());
    for (const Record* record : records_) {
      if (record != nullptr) known[dumps_.IndexOf(*record)] = true;
    }
    std::vector<std::string> unknown;
    size_t count = 0;
    bool computes = false;
    for (const Record& record : dumps_.records()) {
      if (record.inputs.empty() && record.outputs.empty() && record.problem.empty()) continue;
      ++count;
      if (known[dumps_.IndexOf(record)]) continue;
      unknown.push_back(record.name);
      computes = computes || (RuleOp{.type = record.type}.Computes() &&
                              !IsOneOf(record.type, {"Cast", "TransData", "MemcpyAsync"}));
    }
    if (unknown.empty()) return;
    lacks_operators_ = true;
    const std::string message =
        Format("{}: lacks {} of the {} dumped in {}, which were not compared: {}; {}", rules_.file,
               Grouped(unknown.size()), Counted(count, "operator"), dumps_.origin(), Listed(unknown), kOtherBuild);
    if (unknown.size() == count) throw Error(message);
    // The runtime adds a few tasks of its own, which clear, copy or convert memory.
    (computes || 5 * unknown.size() > count ? draft_.gaps : draft_.warnings).push_back(message);
  }

  // Those with a dump, and those that lead to one.
  std::vector<bool> OpsToKeep() {
    std::vector<bool> kept(rules_.ops.size());
    for (size_t place = rules_.order.size(); place-- > 0;) {
      const uint32_t index = rules_.order[place];
      const RuleOp& op = rules_.ops[index];
      const Record* record = records_[index];
      const bool idle = op.selects_gear && !gear_selectors_;
      kept[index] = (record != nullptr && !idle) || (kept[index] && !op.IsConstant() && !op.IsModelInput());
      for (size_t i = 0; kept[index] && i < op.inputs.size(); ++i) {
        const Edge& edge = op.inputs[i];
        if (edge.op == kNoIndex) continue;
        kept[edge.op] = true;
        const Item* item = record != nullptr ? record->Find(Role::kInput, static_cast<int64_t>(i)) : nullptr;
        if (item == nullptr || item->tensor.is_slice || literal_) continue;
        if (!item->nano) addresses_[{edge.op, edge.index}] = item->tensor.address;
        if (!IsOverwritten(*item, index)) as_read_[{edge.op, edge.index}] = item;
      }
    }
    return kept;
  }

  // Where only inputs were dumped, the operator's readers show where its results lie.
  bool IsOverwritten(const Item& input, uint32_t op) const {
    if (input.overwritten || input.tensor.address == 0 || !records_[op]->outputs.empty()) return input.overwritten;
    return std::any_of(addresses_.lower_bound({op, 0}), addresses_.lower_bound({op + 1, 0}),
                       [&](const auto& result) { return result.second == input.tensor.address; });
  }

  void SetOrigin(Origin origin, bool quantized, DraftValue& value) const {
    value.origin = std::move(origin);
    if (quantized && !literal_) value.origin.op.clear();
    if (!dumps_.is_device()) value.origin.layout.clear();
  }

  // Codes in place of numbers, or the reverse: only one of the graph and the dumps is of a quantized build.
  void CheckCodes(DraftValue& value) {
    if (literal_ || value.item == nullptr || !dumps_.is_device()) return;
    const DumpTensor& tensor = value.item->tensor;
    const bool codes_for_numbers =
        tensor.dtype_name == "int8" && (value.graph_dtype == "DT_FLOAT16" || value.graph_dtype == "DT_FLOAT");
    const bool numbers_for_codes = value.graph_dtype == "DT_INT8" && tensor.dtype && IsFloat(*tensor.dtype);
    if (!codes_for_numbers && !numbers_for_codes) return;
    misfits_.push_back(Format("{}: is {}, but {} makes it {}; {}", tensor.name, tensor.dtype_name, rules_.file,
                              value.graph_dtype, kOtherBuild));
    value.origin.op.clear();
  }

  void AddInputs(const RuleOp& rule, DraftOp& op) {
    const size_t count = std::max(rule.inputs.size(), op.record != nullptr ? op.record->inputs.size() : 0);
    for (size_t i = 0; i < count; ++i) {
      DraftValue value{.role = Role::kInput, .index = static_cast<int64_t>(i)};
      if (op.record != nullptr) value.item = op.record->Find(Role::kInput, value.index);
      if (value.item != nullptr && IsOverwritten(*value.item, op.rule)) value.item = nullptr;
      if (i < rule.inputs.size() && rule.inputs[i].op != kNoIndex) {
        const Edge& edge = rule.inputs[i];
        const RuleOp& producer = rules_.ops[edge.op];
        if (producer.IsConstant()) value.role = Role::kParameter;
        if (edge.index < std::ssize(producer.outputs)) value.graph_dtype = producer.outputs[edge.index].dtype;
        value.producer = places_[edge.op];
        value.producer_output = edge.index;
        SetOrigin(rules_.OriginOfInput(rule, i), producer.IsQuantized(edge.index), value);
        // A graph's types count only where its operators are in doubt too.
        if (lacks_operators_ || (producer.Computes() && records_[edge.op] == nullptr)) CheckCodes(value);
      }
      if (value.item != nullptr || value.producer != kNoIndex) op.values.push_back(std::move(value));
    }
    std::ranges::stable_sort(op.values, {}, &DraftValue::role);
  }

  void CheckShape(const RuleOutput& described, DraftValue& value) {
    const DumpTensor& tensor = value.item->tensor;
    const std::optional<uint64_t> elements = CountElements(described.stored_shape);
    if (!elements || described.stored_shape.empty() || !tensor.problem.empty()) return;
    if (elements == CountElements(tensor.shape)) return;
    value.doubt = Format("{}: has shape {}, but {} gives it {}; {}", tensor.name, ShapeText(tensor.shape), rules_.file,
                         ShapeText(described.stored_shape), kOtherBuild);
    misfits_.push_back(value.doubt);
  }

  void AddOutputs(const RuleOp& rule, DraftOp& op) {
    std::map<int64_t, const Item*> items;
    for (int64_t i = 0; i < std::ssize(rule.outputs); ++i) {
      const auto read = as_read_.find({op.rule, i});
      items[i] = read == as_read_.end() ? nullptr : read->second;
    }
    if (op.record != nullptr) {
      for (const Item& item : op.record->outputs) items[item.index] = &item;
    }
    for (const auto& [index, item] : items) {
      DraftValue value{.index = index, .item = item};
      SetOrigin(rule.OriginOf(index), rule.IsQuantized(index), value);
      if (index < std::ssize(rule.outputs)) {
        value.graph_dtype = rule.outputs[index].dtype;
        const bool own = op.record != nullptr && op.record->Find(Role::kOutput, index) != nullptr;
        // The graph has the shape of a slice, or of a part in the L1 buffer. A model's input has its reader's.
        if (own && dumps_.is_device() && !op.record->sliced && rule.l1_group.empty() && !rule.IsModelInput())
          CheckShape(rule.outputs[index], value);
      }
      op.values.push_back(std::move(value));
    }
  }

  void AddOp(uint32_t index) {
    const RuleOp& rule = rules_.ops[index];
    DraftOp op{
        .name = rule.name, .type = rule.type, .originals = rule.originals, .record = records_[index], .rule = index};
    AddInputs(rule, op);
    AddOutputs(rule, op);
    places_[index] = static_cast<uint32_t>(draft_.ops.size());
    draft_.ops.push_back(std::move(op));
  }

  const Rules& rules_;
  const DumpSet& dumps_;
  bool literal_;
  bool gear_selectors_;
  bool lacks_operators_ = false;
  Draft draft_{.compiled = true, .of_graph = true};
  std::vector<const Record*> records_;                           // By the rules' operator,
  std::vector<uint32_t> places_;                                 // and its place in the draft.
  std::map<std::pair<uint32_t, int64_t>, const Item*> as_read_;  // An output, as its first reader's input.
  std::map<std::pair<uint32_t, int64_t>, uint64_t> addresses_;   // Where that reader found it.
  std::vector<std::string> misfits_;
};

}  // namespace

std::vector<const Record*> RecordsOf(const Rules& rules, const DumpSet& dumps) {
  std::unordered_set<std::string_view> names;
  for (const RuleOp& op : rules.ops) names.insert(op.name);
  std::vector<const Record*> records;
  for (const RuleOp& op : rules.ops) {
    const Record* record = dumps.Find(op.name);
    // Its header may show that the file is of another operator, whose name is spelled alike.
    const bool of_namesake = record != nullptr && dumps.is_device() && record->name != op.name &&
                             FileSpelling(record->name) == FileSpelling(op.name) && names.contains(record->name);
    records.push_back(of_namesake ? nullptr : record);
  }
  return records;
}

Draft DraftFromRules(const Rules& rules, const DumpSet& dumps, DraftOptions options) {
  return Drafter(rules, dumps, options).Make();
}

}  // namespace opdiff::ascend
