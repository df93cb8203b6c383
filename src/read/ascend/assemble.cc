#include "read/ascend/assemble.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/fail.h"
#include "base/text.h"
#include "formats/ascend/graph.h"
#include "read/ascend/run_builder.h"

namespace opdiff::ascend {
namespace {

// What cannot be read takes its partner's shape, so that the cause is told and no difference of size.
Shape ShapeOfUnreadable(const Shape& partner) { return CountElements(partner).value_or(0) > 0 ? partner : Shape{1}; }

// Without its padding if that can be told, and otherwise as it is stored.
View BestView(const DumpTensor& tensor, const ViewHints& hints, const CustomConverters& converters) {
  View view = LogicalView(tensor, hints, converters);
  return view.problem.empty() ? view : StoredView(tensor);
}

bool IsPartial(const DumpTensor& tensor, const View& view) {
  return tensor.is_slice && tensor.problem.empty() &&
         (!view.problem.empty() || view.tiled || CountElements(view.shape) != CountElements(tensor.original_shape));
}

class Assembler {
 public:
  Assembler(const Draft& draft, const PairingOptions& options, DumpRuns& runs)
      : draft_(draft),
        options_(options),
        runs_(runs),
        dumps_(*runs.golden_dumps),
        target_(runs.target_dumps, runs.rules.has_value()),
        golden_(runs.golden_dumps) {}

  void Assemble() && {
    ListGoldenOps();
    std::vector<GoldenOp*> in_order;
    for (GoldenOp& op : golden_ops_) in_order.push_back(&op);
    // Only a later timestamp shows that the golden went on where the target ended.
    std::ranges::stable_sort(in_order, {}, [](const GoldenOp* op) {
      return std::pair(op->record != nullptr ? op->record->timestamp : 0, op->asked);
    });
    for (GoldenOp* op : in_order) AddGoldenOp(*op);
    for (const DraftOp& op : draft_.ops) AddTargetOp(op);
    runs_.target = std::move(target_).Finish();
    runs_.golden = std::move(golden_).Finish();
    runs_.target.compiled = draft_.compiled;
    runs_.target.lists_all_nodes = draft_.compiled && runs_.rules.has_value();
    runs_.same_operators = draft_.same_operators;
    std::ranges::copy(draft_.warnings, std::back_inserter(runs_.target.warnings));
    runs_.target.gaps = draft_.gaps;
    NoteDamage();
  }

 private:
  using Slot = std::pair<Role, int64_t>;
  struct GoldenValue {
    const Item* item = nullptr;
    const DraftValue* first_asker = nullptr;
    uint32_t id = kNoIndex;
  };
  struct GoldenOp {
    std::string name;
    const Record* record = nullptr;
    bool asked = false;
    std::string original;  // A name in the graph that leads to its files,
    std::string namesake;  // and another.
    std::map<Slot, GoldenValue> values;
  };

  static Slot SlotOf(const DraftValue& value) {
    return {value.is_origins_input ? Role::kInput : Role::kOutput, value.origin.index};
  }

  void ListGoldenOps() {
    for (const Record& record : dumps_.records()) {
      GoldenOp& op = golden_ops_.emplace_back(GoldenOp{record.name, &record});
      for (const Item& item : record.inputs) {
        if (!item.overwritten) op.values[{Role::kInput, item.index}].item = &item;
      }
      for (const Item& item : record.outputs) op.values[{Role::kOutput, item.index}].item = &item;
    }
    for (const DraftOp& op : draft_.ops) {
      for (const DraftValue& value : op.values) {
        if (!value.origin.op.empty() && value.item != nullptr) Ask(value);
      }
      // A file's name cannot spell all that a graph can.
      for (const std::string& original : op.originals) {
        const Record* record = dumps_.is_device() ? nullptr : dumps_.Find(original);
        if (record == nullptr) continue;
        GoldenOp& golden = golden_ops_[dumps_.IndexOf(*record)];
        if (golden.original != original && FileSpelling(golden.original) == FileSpelling(original))
          golden.namesake = golden.original;
        golden.name = golden.original = original;
      }
    }
  }

  void Ask(const DraftValue& value) {
    const Record* record = dumps_.FindInAnyBatch(value.origin.op);
    const bool damaged = record != nullptr && !record->problem.empty();
    const Item* item = record != nullptr ? record->Find(SlotOf(value).first, value.origin.index) : nullptr;
    const bool held = item != nullptr && !item->overwritten;
    if (!held && !damaged && !value.needs_golden) return;
    const size_t place = record != nullptr ? dumps_.IndexOf(*record) : golden_ops_.size();
    const size_t index = golden_places_.try_emplace(value.origin.op, place).first->second;
    if (index == golden_ops_.size()) golden_ops_.push_back({value.origin.op});
    GoldenOp& op = golden_ops_[index];
    op.asked = true;
    if (!draft_.same_operators) op.name = value.origin.op;
    GoldenValue& golden = op.values[SlotOf(value)];
    if (golden.first_asker == nullptr) golden.first_asker = &value;
  }

  const GoldenValue* PartnerOf(const DraftValue& value) const {
    const auto place = golden_places_.find(value.origin.op);
    if (place == golden_places_.end() || value.item == nullptr) return nullptr;
    const auto found = golden_ops_[place->second].values.find(SlotOf(value));
    return found == golden_ops_[place->second].values.end() ? nullptr : &found->second;
  }

  std::string Missing(const GoldenOp& op, int64_t output) const {
    if (op.record != nullptr && !op.record->problem.empty()) return op.record->problem;
    if (dumps_.is_device()) {
      return Format("{}: has no dump of output {} of {}; dump all outputs of every operator", dumps_.origin(), output,
                    op.name);
    }
    return Format("{}: has no file for output {} of {}, such as {}.{}.<timestamp>.npy; save every operator's outputs",
                  dumps_.origin(), output, op.name, FileSpelling(op.name), output);
  }

  static ViewHints HintsOf(const DraftValue& value) { return {ParseLayout(value.origin.layout), value.origin.shape}; }

  void AddGoldenOp(GoldenOp& op) {
    for (auto& [slot, value] : op.values) {
      ViewHints hints;
      View asker;
      if (value.first_asker != nullptr) {
        const DumpTensor& tensor = value.first_asker->item->tensor;
        asker = BestView(tensor, HintsOf(*value.first_asker), {});
        if (dumps_.is_device()) hints = HintsOf(*value.first_asker);
        if (!tensor.original_shape.empty()) hints.shape = tensor.original_shape;
      }
      View view = value.item != nullptr ? BestView(value.item->tensor, hints, options_.converters)
                                        : View{.tensor = asker.tensor, .problem = Missing(op, slot.second)};
      if (!op.namesake.empty() && value.item != nullptr) {
        view.problem = Format("{}: may be the output of {} or of {}, which files spell alike; rename one in the model",
                              value.item->file, op.namesake, op.original);
      }
      if (!view.problem.empty()) view.shape = ShapeOfUnreadable(asker.shape);
      const std::string& file = value.item != nullptr ? value.item->file : dumps_.origin();
      value.id = golden_.AddValue(std::move(view), {slot.first, slot.second, file});
    }
    golden_.AddOperator(op.name, op.record != nullptr && !op.record->type.empty() ? op.record->type : op.name, {});
  }

  View ViewAgainst(const DraftValue& value, const View& golden) {
    const DumpTensor& tensor = value.item->tensor;
    ViewHints hints = HintsOf(value);
    if (!golden.problem.empty()) return BestView(tensor, hints, options_.converters);
    if (golden.tiled) {
      if (tensor.layout == golden.tensor->layout || !tensor.problem.empty()) return StoredView(tensor);
      return {.tensor = &tensor,
              .problem = Format("{}: is in {}, and cannot be read without its padding, so not compared with {}; dump "
                                "both in one layout",
                                golden.tensor->name, LayoutName(golden.tensor->layout), LayoutName(tensor.layout))};
    }
    const Layout layout = golden.change ? golden.change->to : golden.tensor->layout;
    if (layout != Layout::kNd && (dumps_.is_device() || !hints.layout)) hints.layout = layout;
    hints.partner_shape = &golden.shape;
    View view = LogicalView(tensor, hints, options_.converters);
    const bool other_size = CountElements(view.shape) != CountElements(golden.shape);
    if (view.problem.empty() && other_size && !options_.literal) view.problem = value.doubt;
    return view;
  }

  void AddTargetValue(const DraftValue& value) {
    const GoldenValue* partner = PartnerOf(value);
    RunBuilder::Details details{.role = value.role, .index = value.index};
    View view{.shape = value.origin.shape, .problem = "the tensor was not dumped"};
    if (value.item != nullptr) {
      view = partner != nullptr ? ViewAgainst(value, golden_.ViewOf(partner->id))
                                : BestView(value.item->tensor, HintsOf(value), options_.converters);
      details.file = value.item->file;
      if (!options_.literal && IsPartial(value.item->tensor, view)) {
        partner = nullptr;
        details.file = "";
      }
    }
    runs_.sources.push_back(
        {value.item, value.origin, partner != nullptr ? partner->item : nullptr, view.problem, view.axes});
    if (partner != nullptr) {
      const View& golden = golden_.ViewOf(partner->id);
      if (!view.problem.empty() || !golden.problem.empty()) view.shape = golden.shape;
      if (view.tiled && golden.tiled) padded_.push_back(view.tensor->name);
      if (!draft_.same_operators) details.tensor_name = Format("{}:{}", value.origin.op, value.origin.index);
    }
    const auto producer = output_ids_.find({value.producer, value.producer_output});
    if (producer != output_ids_.end()) details.producer = producer->second;
    const std::string dtype = value.graph_dtype.empty() ? "" : PlainDTypeName(value.graph_dtype);
    details.dtype = dtype;
    runs_.partners.push_back(partner != nullptr ? partner->id : kNoIndex);
    const uint32_t id = target_.AddValue(std::move(view), details);
    if (value.role == Role::kOutput) output_ids_[{op_count_, value.index}] = id;
  }

  void AddTargetOp(const DraftOp& op) {
    for (const DraftValue& value : op.values) AddTargetValue(value);
    target_.AddOperator(op.name, op.type, op.originals);
    ++op_count_;
  }

  void NoteDamage() {
    for (const DraftOp& op : draft_.ops) {
      if (op.record != nullptr && !op.record->problem.empty()) runs_.target.gaps.push_back(op.record->problem);
    }
    if (padded_.empty()) return;
    runs_.target.warnings.push_back(
        Format("{}{}: is compared as it is stored, so a difference may lie in the padding alone", padded_[0],
               padded_.size() > 1 ? Format(" (and {} more)", Grouped(padded_.size() - 1)) : ""));
  }

  const Draft& draft_;
  const PairingOptions& options_;
  DumpRuns& runs_;
  const DumpSet& dumps_;  // The golden's.
  RunBuilder target_;
  RunBuilder golden_;
  std::vector<GoldenOp> golden_ops_;  // One for each record, then those that are missing.
  std::unordered_map<std::string_view, size_t> golden_places_;
  std::map<std::pair<uint32_t, int64_t>, uint32_t> output_ids_;
  uint32_t op_count_ = 0;
  std::vector<std::string> padded_;
};

}  // namespace

void AssembleRuns(const Draft& draft, const PairingOptions& options, DumpRuns& runs) {
  Assembler(draft, options, runs).Assemble();
}

}  // namespace opdiff::ascend
