#include "read/ascend/dump_set.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "read/ascend/executions.h"
#include "read/ascend/rules.h"

namespace opdiff::ascend {
namespace {

// A lone file may have been given any name.
DumpEntry EntryOfFile(const Path& path) {
  std::optional<DumpName> name = ParseDumpName(path.filename().native());
  if (!name) {
    name = DumpName{.kind = path.extension() == ".npy" ? DumpKind::kNumpy : DumpKind::kDevice, .name = path.stem()};
  }
  return {.key = FileSpelling(name->name), .type = name->type, .timestamp = name->timestamp, .files = {{path, *name}}};
}

}  // namespace

DumpSet::DumpSet(const RunPlace& place, SliceKeys keys, WorkerPool& pool, bool literal)
    : origin_(place.path), is_one_file_(!IsFolder(place.path)) {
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

void DumpSet::Edit(const std::function<void(std::vector<Record>&, std::vector<std::string>&)>& edit) {
  edit(records_, losses_);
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
    DumpFolder folder = IndexDumpFolder(path, keys);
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
