#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "base/format.h"
#include "base/text.h"
#include "match_ascend/steps.h"

namespace opdiff::ascend {
namespace {

// What cannot be read takes its partner's shape, so that the cause is told and no difference of size.
Shape ShapeOfUnreadable(const Shape& partner) { return CountElements(partner).value_or(0) > 0 ? partner : Shape{1}; }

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
    runs_.target = BuildRun(draft_, runs_.target_dumps, std::bind_front(&Assembler::PairValue, this));
    runs_.golden = std::move(golden_).Finish();
    if (padded_.empty()) return;
    runs_.target.warnings.push_back(
        Format("{}{}: is compared as it is stored, so a difference may lie in the padding alone", padded_[0],
               padded_.size() > 1 ? Format(" (and {} more)", Grouped(padded_.size() - 1)) : ""));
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

  // Between the same operators an input pairs with an input, and otherwise with the output that it is.
  Slot SlotOf(const DraftValue& value) const {
    return {runs_.same_operators && value.role != Role::kOutput ? Role::kInput : Role::kOutput, value.origin.index};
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

  // The compiler names what it adds after the operator that it serves, and does not always say that it added it.
  bool LooksAdded(const Origin& origin) const {
    const std::string& name = origin.op;
    if (name.starts_with("trans_") || name.starts_with("PartitionedCall_")) return true;
    if (!origin.assumed) return false;
    for (size_t end = name.find_first_of("_/", 1); end != name.npos; end = name.find_first_of("_/", end + 1)) {
      if (dumps_.Find(name.substr(0, end)) != nullptr) return true;
    }
    return false;
  }

  bool NeedsGolden(const Origin& origin) const {
    // One who names two files has not asked about the other tensors.
    const bool two_files = dumps_.is_one_file() && runs_.target_dumps->is_one_file();
    return !runs_.same_operators && !two_files && origin.computed && !LooksAdded(origin);
  }

  void Ask(const DraftValue& value) {
    const Record* record = dumps_.FindInAnyBatch(value.origin.op);
    const bool damaged = record != nullptr && !record->problem.empty();
    const Item* item = record != nullptr ? record->Find(SlotOf(value).first, value.origin.index) : nullptr;
    const bool held = item != nullptr && !item->overwritten;
    if (!held && !damaged && !NeedsGolden(value.origin)) return;
    const size_t place = record != nullptr ? dumps_.IndexOf(*record) : golden_ops_.size();
    const size_t index = golden_places_.try_emplace(value.origin.op, place).first->second;
    if (index == golden_ops_.size()) golden_ops_.push_back({value.origin.op});
    GoldenOp& op = golden_ops_[index];
    op.asked = true;
    if (!runs_.same_operators) op.name = value.origin.op;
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
    if (std::string reason = options_.explain_missing ? options_.explain_missing(op.name) : ""; !reason.empty())
      return reason;
    if (dumps_.is_device()) {
      return Format("{}: has no dump of output {} of {}; dump all outputs of every operator", dumps_.origin(), output,
                    op.name);
    }
    return Format("{}: has no file for output {} of {}, such as {}.{}.<timestamp>.npy; save every operator's outputs",
                  dumps_.origin(), output, op.name, FileSpelling(op.name), output);
  }

  void AddGoldenOp(GoldenOp& op) {
    for (auto& [slot, value] : op.values) {
      ViewHints hints;
      View asker;
      if (value.first_asker != nullptr) {
        const DumpTensor& tensor = value.first_asker->item->tensor;
        asker = BestView(tensor, value.first_asker->Hints(), {});
        if (dumps_.is_device()) hints = value.first_asker->Hints();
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
    ViewHints hints = value.Hints();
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

  View PairValue(const DraftValue& value, RunBuilder::Details& details) {
    const GoldenValue* partner = PartnerOf(value);
    View view =
        partner != nullptr ? ViewAgainst(value, golden_.ViewOf(partner->id)) : OwnView(value, options_.converters);
    if (value.item != nullptr && !options_.literal && IsPartial(value.item->tensor, view)) {
      partner = nullptr;
      details.file = "";
    }
    runs_.sources.push_back(
        {value.item, value.origin, partner != nullptr ? partner->item : nullptr, view.problem, view.axes});
    runs_.partners.push_back(partner != nullptr ? partner->id : kNoIndex);
    if (partner == nullptr) return view;
    const View& golden = golden_.ViewOf(partner->id);
    if (!view.problem.empty() || !golden.problem.empty()) view.shape = golden.shape;
    if (view.tiled && golden.tiled) padded_.push_back(view.tensor->name);
    if (!runs_.same_operators) details.tensor_name = Format("{}:{}", value.origin.op, value.origin.index);
    return view;
  }

  const Draft& draft_;
  const PairingOptions& options_;
  DumpRuns& runs_;
  const DumpSet& dumps_;  // The golden's.

  RunBuilder golden_;
  std::vector<GoldenOp> golden_ops_;  // One for each record, then those that are missing.
  std::unordered_map<std::string_view, size_t> golden_places_;
  std::vector<std::string> padded_;
};

// Lists the pairs that `partners` has. Between the same operators, the values that only the golden's has are listed
// too.
Pairing ListPairs(const DumpRuns& runs) {
  std::vector<const Value*> goldens;
  for (const Operator& op : runs.golden.ops) {
    for (const Value& value : op.values) goldens.push_back(&value);
  }
  std::vector<bool> value_taken(goldens.size());
  std::vector<bool> op_taken(runs.golden.ops.size());
  for (const uint32_t id : runs.partners) {
    if (id != kNoIndex) value_taken[id] = op_taken[goldens[id]->op] = true;
  }
  Pairing pairing{.counterparts = runs.target.originals};
  const auto next_value = [&] { return static_cast<uint32_t>(pairing.values.size()); };
  const auto close = [&](OpPair pair, bool with_untaken) {
    for (const Value& value : with_untaken ? pair.golden->values : std::span<const Value>()) {
      if (!value_taken[value.id]) pairing.values.push_back({nullptr, &value});
      value_taken[value.id] = true;
    }
    pair.value_count = next_value() - pair.first_value;
    pairing.ops.push_back(pair);
  };
  for (const Operator& op : runs.target.ops) {
    OpPair pair{.target = &op, .first_value = next_value()};
    for (const Value& value : op.values) {
      const Value* partner = runs.partners[value.id] == kNoIndex ? nullptr : goldens[runs.partners[value.id]];
      pairing.values.push_back({&value, partner});
      if (pair.golden != nullptr || partner == nullptr || (!runs.same_operators && value.role != Role::kOutput))
        continue;
      pair.golden = &runs.golden.OperatorOf(*partner);
      pair.reason = runs.same_operators ? PairReason::kName : PairReason::kOrigin;
    }
    close(pair, pair.golden != nullptr && runs.same_operators);
  }
  std::unordered_set<std::string_view> fused;
  for (const std::vector<std::string_view>& names : runs.target.originals) fused.insert(names.begin(), names.end());
  for (size_t i = 0; i < op_taken.size(); ++i) {
    const Operator& op = runs.golden.ops[i];
    if (!op_taken[i] && !fused.contains(op.name)) close({.golden = &op, .first_value = next_value()}, true);
  }
  return pairing;
}

}  // namespace

void AssembleRuns(const Draft& draft, const PairingOptions& options, DumpRuns& runs) {
  Assembler(draft, options, runs).Assemble();
  runs.pairing = ListPairs(runs);
}

}  // namespace opdiff::ascend
