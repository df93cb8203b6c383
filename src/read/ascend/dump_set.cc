#include "read/ascend/dump_set.h"

#include <algorithm>
#include <unordered_map>

#include "base/format.h"
#include "base/text.h"
#include "read/ascend/rules.h"
#include "tensor/blocks.h"

namespace opdiff::ascend {
namespace {

bool Repeats(const Record& record, const Record& other) {
  const auto all_in_other = [&](Role role) {
    return std::ranges::all_of(record.Items(role), [&](const Item& item) {
      const Item* same = other.Find(role, item.index);
      return same != nullptr && HoldSameBytes(item, *same);
    });
  };
  return record.problem.empty() && all_in_other(Role::kInput) && all_in_other(Role::kOutput);
}

// One file is written when the operator has run. A nano device's addresses are offsets into several memories.
void MarkOverwritten(Record& file) {
  for (Item& input : file.inputs) {
    const auto same_place = [&](const Item& output) { return output.tensor.address == input.tensor.address; };
    input.overwritten = input.tensor.address != 0 && !input.nano && std::ranges::any_of(file.outputs, same_place);
  }
}

// An eager call or a collective has its inputs dumped before it runs, and its outputs into another file afterwards.
std::vector<Record> JoinHalves(std::vector<Record> files) {
  std::vector<Record> executions;
  for (Record& file : files) {
    const bool follows_inputs =
        !executions.empty() && !executions.back().inputs.empty() && executions.back().outputs.empty();
    if (follows_inputs && file.inputs.empty() && !file.outputs.empty()) {
      file.inputs = std::move(executions.back().inputs);
      executions.pop_back();
    }
    executions.push_back(std::move(file));
  }
  return executions;
}

// A model's input is dumped after each of its readers. A copy adds nothing if it repeats the one before it, or if it is
// the result of a reader that worked in place.
void DropCopiesOfInputs(std::vector<std::vector<Record>>& names) {
  const auto is_input = [](const std::vector<Record>& executions) { return IsModelInputType(executions[0].type); };
  if (std::ranges::none_of(names, is_input)) return;
  std::unordered_multimap<uint64_t, const Item*> results;
  for (const std::vector<Record>& executions : names) {
    if (is_input(executions)) continue;
    for (const Record& record : executions) {
      for (const Item& output : record.outputs) {
        if (output.tensor.address != 0 && !output.nano) results.emplace(output.tensor.address, &output);
      }
    }
  }
  const auto is_result = [&](const Record& copy) {
    if (copy.outputs.size() != 1) return false;
    const auto [first, last] = results.equal_range(copy.outputs[0].tensor.address);
    return std::any_of(first, last, [&](const auto& result) { return HoldSameBytes(copy.outputs[0], *result.second); });
  };
  for (std::vector<Record>& copies : names) {
    if (!is_input(copies)) continue;
    std::vector<Record> kept;
    for (Record& copy : copies) {
      if (!is_result(copy) && (kept.empty() || !Repeats(copy, kept.back()))) kept.push_back(std::move(copy));
    }
    // It was there before any operator ran.
    if (!kept.empty()) kept[0].timestamp = 0;
    copies = std::move(kept);
  }
}

void AddEach(std::vector<Record> executions, std::vector<Record>& records) {
  for (size_t i = 0; i < executions.size(); ++i) {
    Record& record = records.emplace_back(std::move(executions[i]));
    if (i == 0) continue;
    record.key += Format("#{}", i + 1);
    record.name += Format("#{}", i + 1);
  }
}

// A call ends after its kernels, which a coarse clock may not show.
void SortByTime(std::vector<Record>& records) {
  std::ranges::stable_sort(records, {}, [](const Record& record) {
    return std::tuple(record.timestamp, record.call ? record.call->number : 0, record.call && !record.call->of_kernel);
  });
}

// Several files of one name may be the halves of one execution, copies of a model's input, or several executions.
// `files` has, for each name, a record of each file, by timestamp. Gives one for each execution of an eager call or
// kernel, and one for each other name: its latest, which holds the `earlier` ones. They are in the order of time.
std::vector<Record> GatherExecutions(std::vector<std::vector<Record>> files) {
  for (std::vector<Record>& of_name : files) {
    std::ranges::for_each(of_name, MarkOverwritten);
    of_name = JoinHalves(std::move(of_name));
  }
  DropCopiesOfInputs(files);
  std::vector<Record> records;
  for (std::vector<Record>& executions : files) {
    if (executions.empty() || executions[0].call) {
      AddEach(std::move(executions), records);
      continue;
    }
    records.push_back(std::move(executions.back()));
    executions.pop_back();
    records.back().earlier = std::move(executions);
  }
  SortByTime(records);
  return records;
}

// A lone file may have been given any name.
DumpEntry EntryOfFile(const Path& path) {
  std::optional<DumpName> name = ParseDumpName(path.filename().native());
  if (!name) {
    name = DumpName{.kind = path.extension() == ".npy" ? DumpKind::kNumpy : DumpKind::kDevice, .name = path.stem()};
  }
  return {.key = FileSpelling(name->name), .type = name->type, .timestamp = name->timestamp, .files = {{path, *name}}};
}

}  // namespace

bool HoldSameBytes(const Item& a, const Item& b) try {
  return SameBytes(*a.tensor.Open(), *b.tensor.Open());
} catch (const Error&) {
  return false;
}

void DumpSet::SeparateExecutions(const std::vector<bool>& chosen) {
  if (std::ranges::count(chosen, true) == 0) return;
  std::vector<Record> separate;
  for (size_t i = 0; i < records_.size(); ++i) {
    std::vector<Record> executions;
    if (chosen[i]) executions.swap(records_[i].earlier);
    executions.push_back(std::move(records_[i]));
    AddEach(std::move(executions), separate);
  }
  SortByTime(separate);
  records_ = std::move(separate);
  Index();
}

void DumpSet::NoteDisplaced() {
  std::vector<std::string> names;
  for (Record& latest : records_) {
    const auto repeats = [&](const Record& earlier) { return Repeats(earlier, latest); };
    if (latest.unread_files == 0 && std::ranges::all_of(latest.earlier, repeats)) continue;
    names.push_back(latest.key);
    latest.earlier.clear();
    latest.unread_files = 0;
  }
  if (names.empty()) return;
  losses_.push_back(
      Format("{}: holds several files for {}, and only the latest is compared; give each run a folder of its own, or "
             "move the earlier files away",
             origin_, Listed(names)));
}

DumpSet::DumpSet(const RunPlace& place, SliceKeys keys, WorkerPool& pool, bool literal)
    : origin_(place.label.empty() ? place.path.native() : place.label), is_one_file_(!IsFolder(place.path)) {
  const std::vector<DumpEntry> entries = ListEntries(place, keys, literal);
  kind_ = entries.front().files.front().name.kind;
  std::vector<std::vector<Record>> files = ReadFiles(entries, !literal, pool);
  if (literal) {
    for (std::vector<Record>& latest : files) Add(std::move(latest[0]));
  } else {
    for (Record& record : GatherExecutions(std::move(files))) Add(std::move(record));
  }
  for (Record& record : records_) std::ranges::stable_sort(record.outputs, {}, &Item::index);
  Index();
}

DumpSet::DumpSet(std::string origin, std::vector<Record> records)
    : origin_(std::move(origin)), kind_(DumpKind::kNumpy), records_(std::move(records)) {
  Index();
}

void DumpSet::Prepend(std::vector<Record> records) {
  records_.insert(records_.begin(), std::make_move_iterator(records.begin()), std::make_move_iterator(records.end()));
  Index();
}

void DumpSet::Index() {
  by_key_.clear();
  by_key_without_batch_.clear();
  calls_by_api_.clear();
  for (size_t i = 0; i < records_.size(); ++i) {
    const Record& record = records_[i];
    by_key_[record.key] = by_key_without_batch_[WithoutBatch(record.key)] = i;
    if (record.call) calls_by_api_[record.call->api].push_back(record.call->number);
  }
  for (auto& [api, numbers] : calls_by_api_) {
    std::ranges::sort(numbers);
    numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  }
}

std::vector<std::string> DumpSet::warnings() const {
  std::vector<std::string> names;
  for (const Record& record : records_) {
    if (!record.earlier.empty() || record.unread_files > 0) names.push_back(record.key);
  }
  std::vector<std::string> warnings = warnings_;
  if (names.empty()) return warnings;
  warnings.push_back(
      Format("{}: holds several files for {}, and only the latest counts; to check another run, give it its own folder",
             origin_, Listed(names)));
  return warnings;
}

std::vector<DumpEntry> DumpSet::ListEntries(const RunPlace& place, SliceKeys keys, bool literal) {
  if (is_one_file_) return {EntryOfFile(place.path)};
  std::vector<DumpEntry> entries;
  for (const Path& path : place.parts.empty() ? std::vector<Path>{place.path} : place.parts) {
    DumpFolder folder = IndexDumpFolder(path, keys, place.label);
    for (DumpEntry& entry : folder.entries) {
      std::ranges::move(SplitEntry(std::move(entry), literal), std::back_inserter(entries));
    }
    std::ranges::move(folder.losses, std::back_inserter(losses_));
    std::ranges::move(folder.warnings, std::back_inserter(warnings_));
  }
  const auto is_overflow_record = [](const DumpEntry& entry) { return entry.type == "Opdebug"; };
  if (std::erase_if(entries, is_overflow_record) > 0) {
    warnings_.push_back(Format(
        "{}: holds the device's records of an overflow, which are no tensors; read them with opdiff msaccucmp overflow",
        origin_));
  }
  if (entries.empty()) Fail("{}: holds no dump that can be paired; check the path", origin_);
  std::ranges::stable_sort(entries, {}, &DumpEntry::timestamp);
  // Of an operator that several folders hold, as of one that a folder holds twice, the latest counts.
  std::unordered_map<std::string, size_t> left;
  for (const DumpEntry& entry : entries) ++left[entry.key];
  std::vector<DumpEntry> latest;
  std::vector<std::string> repeated;
  for (DumpEntry& entry : entries) {
    if (--left[entry.key] > 0) {
      repeated.push_back(entry.key);
    } else {
      latest.push_back(std::move(entry));
    }
  }
  if (!repeated.empty()) {
    losses_.push_back(
        Format("{}: several of its folders hold {}, so only the latest is compared; if they are those of "
               "different models, give one model's folder",
               origin_, Listed(repeated)));
  }
  return latest;
}

void DumpSet::Add(Record record) {
  const auto [place, is_new] = by_key_.try_emplace(record.key, records_.size());
  if (is_new) return records_.push_back(std::move(record));
  Record& first = records_[place->second];
  std::ranges::move(record.outputs, std::back_inserter(first.outputs));
  std::ranges::move(record.earlier, std::back_inserter(first.earlier));
  first.unread_files += record.unread_files;
}

std::optional<int64_t> DumpSet::Batch() const {
  for (size_t i = records_.size(); i-- > 0;) {
    if (const std::optional<int64_t> batch = BatchOf(records_[i].key)) return batch;
  }
  return std::nullopt;
}

const Record* DumpSet::Find(std::string_view op_name) const {
  const std::string key = FileSpelling(op_name);
  auto found = by_key_.find(std::string(op_name));
  if (found == by_key_.end()) found = by_key_.find(key);
  if (found == by_key_.end()) found = by_key_.find(WithoutSubgraph(key));
  return found == by_key_.end() ? nullptr : &records_[found->second];
}

const Record* DumpSet::FindInAnyBatch(std::string_view op_name) const {
  if (const Record* record = Find(op_name)) return record;
  const auto found = by_key_without_batch_.find(WithoutBatch(FileSpelling(op_name)));
  return found == by_key_without_batch_.end() ? nullptr : &records_[found->second];
}

// One more call early in a run shifts all later numbers, so where both runs call an API equally often, the order
// counts.
std::string DumpSet::SameCallKey(const Record& record, const DumpSet& other) const {
  ApiCall call = *record.call;
  const std::string kernel = record.key.substr(CallKey(call).size());
  const std::vector<int64_t>& theirs = other.calls_by_api_.at(call.api);
  const auto ours = calls_by_api_.find(call.api);
  if (ours != calls_by_api_.end() && ours->second.size() == theirs.size())
    call.number = ours->second[std::ranges::lower_bound(theirs, call.number) - theirs.begin()];
  return CallKey(call) + kernel;
}

const Record* DumpSet::FindSame(const Record& record, const DumpSet& other) const {
  if (record.call) return Find(SameCallKey(record, other));
  const Record* same = FindInAnyBatch(record.key);
  if (same == nullptr) same = Find(record.name);
  if (same == nullptr || same->name == record.name || !is_device()) return same;
  const Record* namesake = other.Find(same->name);
  return namesake != nullptr && namesake->name == same->name ? nullptr : same;
}

}  // namespace opdiff::ascend
