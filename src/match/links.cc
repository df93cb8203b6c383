#include "match/links.h"

#include <algorithm>
#include <unordered_map>

#include "base/format.h"
#include "match/mindspore_names.h"

namespace opdiff {
namespace {

using ValueByName = std::unordered_map<std::string_view, const Value*>;

template <typename Body>
void ForEachValue(const Run& run, Body body) {
  for (const Operator& op : run.ops) std::for_each(op.values.begin(), op.values.end(), body);
}

// Finds the values for one side of a data mapping.
ValueByName FindRows(const Run& run, const MappingFile& rows, std::string MappingEntry::*side) {
  ValueByName wanted;
  for (const MappingEntry& entry : rows.entries) {
    if (!(entry.*side).empty()) wanted.emplace(entry.*side, nullptr);
  }
  size_t missing = wanted.size();
  std::string name;
  const auto offer = [&](std::string_view spelling, const Value& value) {
    const auto found = wanted.find(spelling);
    if (found == wanted.end() || found->second != nullptr) return;
    found->second = &value;
    --missing;
  };
  // A saved tensor's key comes before the name of its file, which other tensors may share.
  if (run.saved_by_hand) ForEachValue(run, [&](const Value& value) { offer(run.NameOf(value), value); });
  ForEachValue(run, [&](const Value& value) { offer(RowName(run, value, name), value); });
  if (missing == 0) return wanted;
  ForEachValue(run, [&](const Value& value) {
    name.clear();
    run.AppendName(name, value);
    offer(name, value);
    // msprobe 1.1 added ".0" to a keyword or member that holds one value.
    const size_t last = value.slot.rfind('.') + 1;
    if (value.slot.find_first_not_of("0123456789", last) != std::string_view::npos) offer(name += ".0", value);
  });
  return wanted;
}

SlotList ListOf(const Operator& op, const Value& value) {
  constexpr SlotList kByRole[] = {SlotList::kInputs, SlotList::kParameters, SlotList::kOutputs};
  if (op.phase == Phase::kParameterGradient) return SlotList::kParameterGradients;
  return kByRole[static_cast<size_t>(value.role)];
}

const Value* FindSlot(const Operator& op, SlotList list, std::string_view slot) {
  for (const Value& value : op.values) {
    if (ListOf(op, value) == list && value.slot == slot) return &value;
  }
  return nullptr;
}

void NoteMissingSlot(const Operator& op, std::string_view side, std::string_view name, MappingEntry& slot,
                     MappingFile& apis) {
  constexpr std::string_view kWords[] = {"input", "parameters", "output", "parameters_grad"};
  if (slot.used || !slot.complaint.empty()) return;
  const auto named = [&](std::string_view text) {
    return Format("{}.{}.{}", op.name, kWords[static_cast<size_t>(slot.list)], text);
  };
  apis.Miss(slot, side, named(name), [&](const NameVisitor& visit) {
    for (const Value& value : op.values) {
      if (ListOf(op, value) == slot.list) visit(named(value.slot));
    }
  });
}

}  // namespace

std::string_view RowName(const Run& run, const Value& value, std::string& scratch) {
  // A recording keeps many values in one file.
  const bool own_file = !value.file.empty() && (run.saved_by_hand || !value.file.ends_with(".safetensors"));
  if (own_file) return value.file.substr(0, value.file.rfind('.'));
  scratch.clear();
  run.AppendName(scratch, value);
  return scratch;
}

std::vector<ValuePair> DataLinks(const Run& target, const Run& golden, MappingFile& rows) {
  const ValueByName target_rows = FindRows(target, rows, &MappingEntry::target);
  const ValueByName golden_rows = FindRows(golden, rows, &MappingEntry::golden);
  const auto names_of = [](const Run& run) {
    return [&run](const NameVisitor& visit) {
      std::string scratch;
      ForEachValue(run, [&](const Value& value) {
        run.saved_by_hand ? visit(run.NameOf(value)) : visit(RowName(run, value, scratch));
      });
    };
  };
  std::vector<ValuePair> links;
  for (MappingEntry& entry : rows.entries) {
    const ValuePair link{target_rows.at(entry.target), entry.golden.empty() ? nullptr : golden_rows.at(entry.golden)};
    if (link.target == nullptr) {
      rows.Miss(entry, "target", entry.target, names_of(target));
      continue;
    }
    links.push_back(link);
    entry.used = entry.used || link.Paired() || entry.golden.empty();
    rows.Miss(entry, "golden", entry.golden, names_of(golden));
  }
  return links;
}

std::vector<ValuePair> ApiLinks(const Pairing& pairing, std::span<MappingEntry* const> entries, MappingFile& apis) {
  std::vector<ValuePair> links;
  for (size_t index = 0; index < entries.size(); ++index) {
    const OpPair& op = pairing.ops[index];
    if (entries[index] == nullptr || entries[index]->slots.empty() || op.reason != PairReason::kMapping) continue;
    for (const Value& value : op.target->values) links.push_back({&value, nullptr});
    for (MappingEntry& slot : entries[index]->slots) {
      const ValuePair link{FindSlot(*op.target, slot.list, slot.target), FindSlot(*op.golden, slot.list, slot.golden)};
      if (link.Paired()) {
        links.push_back(link);
        slot.used = true;
      } else if (link.target == nullptr) {
        NoteMissingSlot(*op.target, "target", slot.target, slot, apis);
      } else {
        NoteMissingSlot(*op.golden, "golden", slot.golden, slot, apis);
      }
    }
  }
  return links;
}

std::vector<ValuePair> SynonymLinks(const Pairing& pairing) {
  std::vector<ValuePair> links;
  std::unordered_map<std::string_view, const Value*> waiting;
  for (const OpPair& op : pairing.ops) {
    if (!op.Paired() || op.reason >= PairReason::kFused || op.value_count == op.target->values.size()) continue;
    waiting.clear();
    for (const ValuePair& pair : pairing.ValuesOf(op)) {
      if (pair.golden == nullptr) waiting.emplace(PyTorchSlot(pair.target->slot), pair.target);
      if (pair.target != nullptr) continue;
      const auto found = waiting.find(PyTorchSlot(pair.golden->slot));
      if (found == waiting.end() || found->second->role != pair.golden->role) continue;
      links.push_back({found->second, pair.golden});
    }
  }
  return links;
}

void ApplyLinks(const Run& target, const Run& golden, std::span<const ValuePair> links, Pairing& pairing) {
  if (links.empty()) return;
  std::vector<ValuePair> by_target(target.value_count());
  for (const ValuePair& pair : pairing.values) {
    if (pair.target != nullptr) by_target[pair.target->id] = pair;
  }
  for (const ValuePair& link : links) by_target[link.target->id] = link;
  std::vector<bool> listed(golden.value_count());
  for (const ValuePair& pair : by_target) {
    if (pair.golden != nullptr) listed[pair.golden->id] = true;
  }
  pairing.values.clear();
  for (OpPair& op : pairing.ops) {
    op.first_value = static_cast<uint32_t>(pairing.values.size());
    const std::span<const Value> none;
    for (const Value& value : op.target != nullptr ? op.target->values : none) {
      pairing.values.push_back(by_target[value.id]);
    }
    for (const Value& value : op.golden != nullptr ? op.golden->values : none) {
      if (!listed[value.id]) pairing.values.push_back({nullptr, &value});
      listed[value.id] = true;
    }
    op.value_count = static_cast<uint32_t>(pairing.values.size()) - op.first_value;
  }
}

}  // namespace opdiff
