#include "match/mapping.h"

#include <algorithm>
#include <numeric>
#include <queue>
#include <unordered_map>

#include "base/format.h"
#include "base/text.h"
#include "match/align.h"
#include "match/by_name.h"
#include "match/keys.h"
#include "run/operators.h"

namespace opdiff {
namespace {

// A file for another model misses on every line, and each search reads all names.
constexpr size_t kMaxSearches = 20;

void TrimCommonEnds(std::string_view& a, std::string_view& b) {
  const auto front = static_cast<size_t>(std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin());
  a.remove_prefix(front);
  b.remove_prefix(front);
  const auto back = static_cast<size_t>(std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin());
  a.remove_suffix(back);
  b.remove_suffix(back);
}

size_t EditDistance(std::string_view a, std::string_view b) {
  constexpr size_t kLongest = 256;
  TrimCommonEnds(a, b);
  if (std::max(a.size(), b.size()) > kLongest) return std::max(a.size(), b.size());
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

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

// Two rows in the same role make their operators partners. Outputs say more of an operator than inputs, so go first.
void HintByRows(const Run& golden, std::span<const ValuePair> rows, std::vector<Partner>& hints) {
  std::vector<bool> taken(golden.ops.size());
  for (const Role role : {Role::kOutput, Role::kParameter, Role::kInput}) {
    for (const ValuePair& row : rows) {
      if (!row.Paired() || row.target->role != role || row.golden->role != role) continue;
      if (hints[row.target->op].golden != kNoIndex || taken[row.golden->op]) continue;
      hints[row.target->op] = {row.golden->op, PairReason::kMapping};
      taken[row.golden->op] = true;
    }
  }
}

// That two operators share a row does not make their other arguments alike, unless they are of one kind.
void UnlinkUnlike(const Run& target, const Run& golden, std::span<const Partner> hints, std::vector<ValuePair>& links) {
  for (size_t index = 0; index < hints.size(); ++index) {
    const Operator& op = target.ops[index];
    if (hints[index].golden == kNoIndex || op.traits->type == golden.ops[hints[index].golden].traits->type) continue;
    for (const Value& value : op.values) links.push_back({&value, nullptr});
  }
}

// Two calls in different places with results of different sizes share their number by chance.
Pairing WithoutNamesakes(const Run& target, const Run& golden, const Keys& places, std::vector<Partner> partners) {
  const auto size = [](const Operator& op) {
    const Value* output = FirstTensor(op, Role::kOutput);
    return output == nullptr ? 0 : output->elements();
  };
  for (size_t index = 0; index < partners.size(); ++index) {
    Partner& partner = partners[index];
    const Operator& op = target.ops[index];
    if (partner.reason != PairReason::kName || op.kind != OpKind::kCall) continue;
    const bool same_place = places.target[index].name == places.golden[partner.golden].name;
    if (!same_place && size(op) != size(golden.ops[partner.golden])) partner = {};
  }
  return PairValues(target, golden, partners);
}

// Blame follows pairs of operators, so it has no use for a row whose operator lacks a partner.
void AddRows(const Run& target, const Pairing& pairing, std::span<const ValuePair> rows, Mappings& mappings,
             std::vector<ValuePair>& links) {
  std::vector<std::string> left_out;
  for (const ValuePair& row : rows) {
    const OpPair& op = pairing.ops[row.target->op];
    if (op.Paired() && op.reason < PairReason::kFused) {
      links.push_back(row);
    } else if (row.Paired()) {
      left_out.push_back(target.NameOf(*row.target));
    }
  }
  if (left_out.empty() || !mappings.data) return;
  mappings.Warn(
      Format("{}: not applied to {}, for want of a partner for the operator; map its output to that of an "
             "operator that no other line uses",
             mappings.data->path, Listed(left_out)));
}

// Links the parameters and keywords that MindSpore and PyTorch name differently.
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

}  // namespace

std::string NearestName(std::string_view wanted, const NameLister& names) {
  // Edit distance is too slow for a million names, so it only ranks those that share most of their two ends.
  constexpr size_t kShortlist = 1000;
  std::priority_queue<std::pair<size_t, std::string>> shortlist;
  names([&](std::string_view name) {
    std::string_view a = wanted;
    std::string_view b = name;
    TrimCommonEnds(a, b);
    const size_t differing = std::max(a.size(), b.size());
    if (name.empty() || (shortlist.size() == kShortlist && differing >= shortlist.top().first)) return;
    shortlist.emplace(differing, name);
    if (shortlist.size() > kShortlist) shortlist.pop();
  });
  std::string nearest;
  for (size_t least = SIZE_MAX; !shortlist.empty(); shortlist.pop()) {
    const size_t distance = EditDistance(wanted, shortlist.top().second);
    if (distance > least) continue;
    least = distance;
    nearest = shortlist.top().second;
  }
  return nearest;
}

void MappingFile::Miss(MappingEntry& entry, std::string_view side, std::string_view wanted, const NameLister& names) {
  if (entry.used || !entry.complaint.empty()) return;
  entry.complaint = Format("the {} has no {}", side, wanted);
  const std::string nearest = searches_++ < kMaxSearches ? NearestName(wanted, names) : "";
  entry.complaint += nearest.empty() ? "; correct or remove the entry" : "; the nearest name is " + nearest;
}

void MappingFile::AddWarnings(std::vector<std::string>& warnings) const {
  size_t count = 0;
  const auto warn = [&](const MappingEntry& entry) {
    if (entry.used || entry.complaint.empty() || ++count > kMaxSearches) return;
    warnings.push_back(Format("{}: line {}: matches nothing, as {}", path, entry.line, entry.complaint));
  };
  for (const MappingEntry& entry : entries) {
    warn(entry);
    std::for_each(entry.slots.begin(), entry.slots.end(), warn);
  }
  if (count <= kMaxSearches) return;
  warnings.push_back(Format("{}: has {} without a match; check that the file is for these two runs", path,
                            Counted(count - kMaxSearches, "more line")));
}

void Mappings::Warn(const std::string& warning) { AddMessages({warning}, warnings); }

std::vector<std::string> Mappings::AllWarnings() const {
  std::vector<std::string> all = warnings;
  for (const std::optional<MappingFile>* file : {&data, &cell, &api, &layer}) {
    if (file->has_value()) (*file)->AddWarnings(all);
  }
  return all;
}

std::string_view RowName(const Run& run, const Value& value, std::string& scratch) {
  if (!value.file.empty() && !run.shares_files) return value.file.substr(0, value.file.rfind('.'));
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

Pairing AlignWithHints(const Run& target, const Run& golden, Mappings& mappings) {
  std::vector<Partner> hints(mappings.any() ? target.ops.size() : 0);
  std::vector<ValuePair> rows;
  std::vector<ValuePair> unlinked;
  if (mappings.data) {
    rows = DataLinks(target, golden, *mappings.data);
    HintByRows(golden, rows, hints);
    UnlinkUnlike(target, golden, hints, unlinked);
  }
  NameKeys names;
  if (mappings.cell || mappings.api) {
    names = KeysByName(target, golden, mappings);
    PairByKeys(target, golden, names.keys, KeyRule::kAsHints, hints);
  }
  Keys places;
  if (mappings.layer) {
    places = KeysByLayer(target, golden, *mappings.layer);
    // A layer mapping lists only what differs, so it also says that all other places are alike.
    for (OpKey& key : places.target) key.from_file = key.from_file || (target.has_parents && golden.has_parents);
    PairByKeys(target, golden, places, KeyRule::kAsHints, hints);
  }
  Pairing pairing = mappings.layer ? WithoutNamesakes(target, golden, places, AlignOperators(target, golden, hints))
                                   : Align(target, golden, hints);
  std::vector<ValuePair> links = SynonymLinks(pairing);
  if (mappings.api) std::ranges::copy(ApiLinks(pairing, names.api_entries, *mappings.api), std::back_inserter(links));
  links.insert(links.end(), unlinked.begin(), unlinked.end());
  AddRows(target, pairing, rows, mappings, links);
  ApplyLinks(target, golden, links, pairing);
  return pairing;
}

}  // namespace opdiff
