#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "match/by_name.h"
#include "match/keys.h"

namespace opdiff {
namespace {

using EntryIndex = std::unordered_map<std::string_view, MappingEntry*>;

EntryIndex IndexEntries(std::optional<MappingFile>& file) {
  EntryIndex index;
  if (!file) return index;
  for (MappingEntry& entry : file->entries) index.emplace(entry.target, &entry);
  return index;
}

MappingEntry* Lookup(const EntryIndex& index, std::string_view name) {
  const auto found = index.find(name);
  return found == index.end() ? nullptr : found->second;
}

// "mlp.act.SiLU" of "Module.mlp.act.SiLU".
std::string_view AfterFamily(std::string_view stem) { return stem.substr(stem.find('.') + 1); }

// What a cell mapping rewrites.
std::string_view CellName(const Operator& op) { return op.kind == OpKind::kSaved ? op.stem : AfterFamily(op.stem); }

class Renamer {
 public:
  Renamer(const Run& target, const Run& golden, Mappings& mappings)
      : target_(target),
        golden_(golden),
        mappings_(mappings),
        cells_(IndexEntries(mappings.cell)),
        apis_(IndexEntries(mappings.api)),
        built_in_apis_(mappings.api && !IsPyTorch(target) && IsPyTorch(golden)) {}

  NameKeys Rename() {
    NameKeys result;
    for (const Operator& op : golden_.ops) {
      result.keys.golden.push_back({.name = golden_stems_.Add(WithFamily(op, CellName(op))), .call = op.call});
    }
    std::unordered_map<std::string_view, Renamed> by_stem;
    for (const Operator& op : target_.ops) {
      const auto [known, is_new] = by_stem.try_emplace(op.stem);
      if (is_new) known->second = RenameStem(op);
      OpKey& key = result.keys.target.emplace_back(known->second.key);
      key.call = op.call;
      if (op.kind == OpKind::kCall && !cells_.empty()) RenameOneCall(op, key);
      result.api_entries.push_back(known->second.api_entry);
    }
    result.keys.name_count = golden_stems_.names().size();
    NoteUnused();
    return result;
  }

 private:
  struct Renamed {
    OpKey key;
    MappingEntry* api_entry = nullptr;
  };

  // The stem that `op` would have with another `rest`. A cell mapping calls every module "Module". Valid until the
  // next call.
  std::string_view WithFamily(const Operator& op, std::string_view rest) {
    if (op.kind == OpKind::kSaved) return rest;
    if (!mappings_.cell || !Contains(op.stem, ".")) return op.stem;
    stem_ = op.kind == OpKind::kModule ? "Module" : op.path;
    return stem_.append(1, '.').append(rest);
  }

  Renamed RenameStem(const Operator& op) {
    if (op.kind == OpKind::kCall) {
      MappingEntry* entry = Lookup(apis_, op.stem);
      // msprobe knows Primitive.norm.RmsNorm as Primitive.norm.
      if (entry == nullptr) entry = Lookup(apis_, op.stem.substr(0, op.stem.find('.', op.path.size() + 1)));
      const uint32_t name = entry != nullptr ? Resolve(*mappings_.api, {entry}, entry->golden) : kNoIndex;
      if (name != kNoIndex) return {{name, true}, entry};
      if (built_in_apis_) {
        if (const std::string api = PyTorchApi(op.stem); api != op.stem) return {{golden_stems_.Find(api)}};
      }
    }
    return {RenameCell(op)};
  }

  OpKey RenameCell(const Operator& op) {
    if (!mappings_.cell) return {golden_stems_.Find(op.stem)};
    std::string name(CellName(op));
    std::vector<MappingEntry*> applied;
    if (MappingEntry* whole = Lookup(cells_, name)) {
      name = whole->golden;
      applied.push_back(whole);
    } else {
      // The dot before a call's number can be part of an entry.
      if (op.kind == OpKind::kCall) name += '.';
      const std::string original = name;
      for (MappingEntry& entry : mappings_.cell->entries) {
        const size_t at = name.find(entry.target);
        if (!applied.empty()) NoteInterference(entry, original, at != std::string::npos);
        if (at == std::string::npos) continue;
        name.replace(at, entry.target.size(), entry.golden);
        applied.push_back(&entry);
      }
      if (op.kind == OpKind::kCall && name.ends_with('.')) name.pop_back();
    }
    const uint32_t found = Resolve(*mappings_.cell, applied, WithFamily(op, name));
    // An entry such as "norm: ln" is meant for modules, and must not cost the call layer_norm its partner.
    if (found == kNoIndex && op.kind == OpKind::kCall) return {golden_stems_.Find(op.stem)};
    return {found, !applied.empty()};
  }

  // Entries apply in turn, so one can match what another wrote, or lose its match to another.
  void NoteInterference(MappingEntry& entry, std::string_view original, bool matches_now) {
    if (matches_now == Contains(original, entry.target)) return;
    if (matches_now) {
      mappings_.Warn(
          Format("{}: line {}: rewrites the result of an earlier line; to keep them apart, give whole names, with path "
                 "and class",
                 mappings_.cell->path, entry.line));
    } else if (entry.complaint.empty()) {
      entry.complaint = Format("an earlier line has already rewritten {}; put this line first", original);
    }
  }

  // A cell mapping can name one call: "add.3: add.4".
  void RenameOneCall(const Operator& op, OpKey& key) {
    MappingEntry* entry = Lookup(cells_, AfterFamily(op.name.substr(0, op.name.rfind('.'))));
    if (entry == nullptr) return;
    const std::string_view golden = entry->golden;
    const size_t dot = golden.rfind('.');
    const std::optional<int64_t> call = ParseCount(golden.substr(dot + 1));
    if (call) key = {Resolve(*mappings_.cell, {entry}, WithFamily(op, golden.substr(0, dot))), true, *call};
  }

  // Finds the stem that some entries led to.
  uint32_t Resolve(MappingFile& file, const std::vector<MappingEntry*>& entries, std::string_view stem) {
    const uint32_t name = golden_stems_.Find(stem);
    for (MappingEntry* entry : entries) {
      entry->used = entry->used || name != kNoIndex;
      file.Miss(*entry, "golden", stem, [&](const NameVisitor& visit) {
        for (const std::string_view other : golden_stems_.names()) visit(other);
      });
    }
    return name;
  }

  void MissInTarget(MappingFile& file, MappingEntry& entry, const NameLister& names) const {
    if (entry.used || !entry.complaint.empty()) return;
    // Miss searches for only the first few entries, and this search keeps to the same limit.
    bool reversed = false;
    file.Miss(entry, "target", entry.target, [&](const NameVisitor& visit) {
      names(visit);
      const auto has = [](const Run& run, std::string_view name) {
        return std::ranges::any_of(run.ops, [&](const Operator& op) { return Contains(op.stem, name); });
      };
      reversed = has(target_, entry.golden) && !has(golden_, entry.golden) && has(golden_, entry.target);
    });
    if (!reversed) return;
    entry.complaint = Format("the target has {}, not {}; the target's name goes {}", entry.golden, entry.target,
                             mappings_.api && &file == &*mappings_.api ? "under ms_api" : "on the left");
  }

  void NoteUnused() {
    const auto stems = [&](const NameVisitor& visit) {
      for (const Operator& op : target_.ops) visit(op.stem);
    };
    // An entry may be a whole name, a path or one part of it.
    const auto cell_names = [&](const NameVisitor& visit) {
      for (const Operator& op : target_.ops) {
        visit(CellName(op));
        if (op.kind != OpKind::kModule) continue;
        for (const std::string_view part : {op.path, op.path.substr(op.path.rfind('.') + 1), op.type}) visit(part);
      }
    };
    if (mappings_.api) {
      for (MappingEntry& entry : mappings_.api->entries) MissInTarget(*mappings_.api, entry, stems);
    }
    if (!mappings_.cell) return;
    for (MappingEntry& entry : mappings_.cell->entries) MissInTarget(*mappings_.cell, entry, cell_names);
  }

  const Run& target_;
  const Run& golden_;
  Mappings& mappings_;
  EntryIndex cells_;
  EntryIndex apis_;
  bool built_in_apis_;
  NameTable golden_stems_;
  std::string stem_;
};

}  // namespace

NameKeys KeysByName(const Run& target, const Run& golden, Mappings& mappings) {
  return Renamer(target, golden, mappings).Rename();
}

}  // namespace opdiff
