#include "read/ascend/placement.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "read/ascend/draft.h"

namespace opdiff::ascend {
namespace {

// What is known of the tensor with one index.
struct Slot {
  std::optional<uint64_t> elements;  // As stored.
  uint64_t address = 0;
  bool left_out = false;
};

// The surest evidence is tried first.
struct Evidence {
  bool marks = false;
  bool addresses = false;
};
constexpr Evidence kEvidence[] = {{true, true}, {true, false}, {false, true}, {false, false}};

bool Fits(const DumpTensor& tensor, const Slot& slot, Evidence evidence, const std::set<uint64_t>& known_addresses) {
  if (evidence.marks && slot.left_out) return false;
  const bool telling = tensor.address != 0 && (slot.address != 0 || known_addresses.contains(tensor.address));
  if (evidence.addresses && telling && slot.address != tensor.address) return false;
  return !slot.elements || tensor.is_slice || slot.elements == CountElements(tensor.shape);
}

// For each item, the first slot that it can have, or the last, if the order is kept. Nothing if they do not all fit.
std::optional<std::vector<size_t>> Outermost(const std::vector<Item>& items, const std::vector<Slot>& slots,
                                             Evidence evidence, bool last) {
  std::set<uint64_t> known_addresses;
  for (const Slot& slot : slots) known_addresses.insert(slot.address);
  std::vector<size_t> places(items.size());
  size_t placed = 0;
  for (size_t tried = 0; tried < slots.size() && placed < items.size(); ++tried) {
    const size_t slot = last ? slots.size() - 1 - tried : tried;
    const size_t item = last ? items.size() - 1 - placed : placed;
    if (!Fits(items[item].tensor, slots[slot], evidence, known_addresses)) continue;
    places[item] = slot;
    ++placed;
  }
  return placed == items.size() ? std::optional(std::move(places)) : std::nullopt;
}

// Adds the names of the items that it drops.
void Place(const std::vector<Slot>& slots, std::vector<Item>& items, std::vector<std::string>& dropped) {
  if (items.size() >= slots.size() || items.empty()) return;
  std::optional<std::vector<size_t>> first;
  std::optional<std::vector<size_t>> last;
  for (const Evidence evidence : kEvidence) {
    first = Outermost(items, slots, evidence, false);
    last = Outermost(items, slots, evidence, true);
    if (first) break;
  }
  std::vector<Item> placed;
  for (size_t i = 0; i < items.size(); ++i) {
    if (first && last && (*first)[i] == (*last)[i]) {
      placed.emplace_back(std::move(items[i])).index = static_cast<int64_t>((*first)[i]);
    } else {
      dropped.push_back(items[i].tensor.name);
    }
  }
  items = std::move(placed);
}

// An optional input that is not given has no edge in the graph.
void DropNulls(std::vector<Item>& inputs) {
  std::erase_if(inputs, [](const Item& item) { return item.tensor.is_null; });
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i].index = static_cast<int64_t>(i);
}

void NoteDropped(const std::vector<std::string>& names, DumpSet& dumps) {
  if (names.empty()) return;
  dumps.AddLoss(
      Format("{}{}: is not compared, as the file lacks some of the operator's tensors and nothing tells which; dump "
             "them all, without a blacklist",
             names[0], names.size() > 1 ? Format(" (and {} more)", Grouped(names.size() - 1)) : ""));
}

class GraphSlots {
 public:
  // A header that lacks nothing gives the addresses of the tensors on those edges.
  GraphSlots(const Rules& rules, const DumpSet& dumps) : rules_(rules) {
    for (uint32_t index = 0; index < rules.ops.size(); ++index) {
      const RuleOp& op = rules.ops[index];
      const Record* record = dumps.Find(op.name);
      if (record == nullptr || record->sliced) continue;
      for (size_t i = 0; record->inputs.size() == op.inputs.size() && i < op.inputs.size(); ++i)
        addresses_[{op.inputs[i].op, op.inputs[i].index}] = record->inputs[i].tensor.address;
      for (size_t i = 0; record->outputs.size() == op.outputs.size() && i < op.outputs.size(); ++i)
        addresses_[{index, i}] = record->outputs[i].tensor.address;
    }
  }

  std::vector<Slot> Of(uint32_t index, Role role, bool with_sizes) const {
    const RuleOp& op = rules_.ops[index];
    std::vector<Slot> slots;
    if (role == Role::kOutput) {
      for (int64_t i = 0; i < std::ssize(op.outputs); ++i)
        slots.push_back(OfOutput(index, i, op.outputs[i].left_out, with_sizes));
    } else {
      for (const Edge& edge : op.inputs) slots.push_back(OfOutput(edge.op, edge.index, edge.left_out, with_sizes));
    }
    return slots;
  }

 private:
  Slot OfOutput(uint32_t op, int64_t output, bool left_out, bool with_size) const {
    Slot slot{.left_out = left_out};
    if (op == kNoIndex || output >= std::ssize(rules_.ops[op].outputs)) return slot;
    // A graph gives no shape to a scalar, nor to a tensor that it does not know.
    const Shape& shape = rules_.ops[op].outputs[output].stored_shape;
    if (with_size && !shape.empty()) slot.elements = CountElements(shape);
    if (const auto found = addresses_.find({op, output}); found != addresses_.end()) slot.address = found->second;
    return slot;
  }

  const Rules& rules_;
  std::map<std::pair<uint32_t, int64_t>, uint64_t> addresses_;
};

}  // namespace

void PlaceByGraph(const Rules& rules, DumpSet& dumps) {
  if (!dumps.is_device()) return;
  const GraphSlots slots(rules, dumps);
  const std::vector<const Record*> of_ops = RecordsOf(rules, dumps);
  std::vector<std::string> dropped;
  std::vector<bool> done(dumps.records().size());
  for (uint32_t index = 0; index < rules.ops.size(); ++index) {
    if (of_ops[index] == nullptr || done[dumps.IndexOf(*of_ops[index])]) continue;
    done[dumps.IndexOf(*of_ops[index])] = true;
    const RuleOp& op = rules.ops[index];
    Record& record = dumps.Editable(*of_ops[index]);
    // The graph has the shape of a slice, or of a part in the L1 buffer.
    const bool with_sizes = !record.sliced && op.l1_group.empty();
    if (record.inputs.size() > op.inputs.size()) DropNulls(record.inputs);
    for (const Role role : {Role::kInput, Role::kOutput})
      Place(slots.Of(index, role, with_sizes), record.Items(role), dropped);
    std::erase_if(record.outputs, [&](const Item& item) {
      return item.tensor.is_null && item.index < std::ssize(op.outputs) && op.outputs[item.index].left_out;
    });
  }
  NoteDropped(dropped, dumps);
}

void PlaceBySizes(const std::function<const Record*(const Record&)>& fuller, DumpSet& dumps) {
  std::vector<std::string> dropped;
  for (const Record& record : dumps.records()) {
    const Record* model = fuller(record);
    for (const Role role : {Role::kInput, Role::kOutput}) {
      if (model == nullptr || record.Items(role).size() >= model->Items(role).size()) continue;
      std::vector<Slot> slots;
      for (const Item& item : model->Items(role)) slots.push_back({CountElements(item.tensor.shape)});
      Place(slots, dumps.Editable(record).Items(role), dropped);
    }
  }
  NoteDropped(dropped, dumps);
}

}  // namespace opdiff::ascend
