#include "read/ascend/dump_set.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/text.h"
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

std::vector<Item> ItemsOf(std::vector<DumpTensor> tensors, const std::string& file, DumpVariant variant) {
  std::vector<Item> items;
  items.reserve(tensors.size());
  for (DumpTensor& tensor : tensors)
    items.push_back({std::ssize(items), std::move(tensor), file, variant == DumpVariant::kNano});
  return items;
}

Record ReadRecord(const DumpEntry& entry) {
  const DumpFile& first = entry.files.front();
  const bool is_device = first.name.kind == DumpKind::kDevice;
  Record record{.key = is_device ? entry.key : first.name.name,
                .type = entry.type,
                .file = first.path,
                .timestamp = entry.timestamp,
                .renamed = first.renamed,
                .sliced = first.name.sliced};
  try {
    Dump dump = ReadEntry(entry);
    if (is_device) record.name = entry.joined ? WithoutSliceMarks(dump.op_name) : dump.op_name;
    record.inputs = ItemsOf(std::move(dump.inputs), record.file, dump.variant);
    record.outputs = ItemsOf(std::move(dump.outputs), record.file, dump.variant);
    if (!is_device && record.outputs.empty()) Fail("{}: holds no output; dump it again", record.file);
  } catch (const Error& error) {
    record.problem = error.what();
  }
  if (record.name.empty()) record.name = record.key;
  if (is_device) return record;
  // A model's file is one output, so its damage spoils no other.
  record.inputs.clear();
  record.outputs.resize(1, {.tensor = {.problem = std::exchange(record.problem, "")}, .file = record.file});
  record.outputs[0].index = first.name.index;
  return record;
}

std::string NameInHeader(const DumpFile& file) {
  try {
    return ReadDump(file.path).op_name;
  } catch (const Error&) {
    return "";  // It counts as one more dump of the operator that its file names.
  }
}

// Files spell a/b and a.b alike, but their headers do not. Gives an entry for each operator.
std::vector<DumpEntry> SplitNamesakes(DumpEntry entry) {
  if (entry.older.empty() || entry.files[0].name.kind != DumpKind::kDevice) return {std::move(entry)};
  std::vector<DumpFile> files = entry.older;
  files.push_back(entry.files[0]);
  std::map<std::pair<int64_t, std::optional<int64_t>>, std::string> names;  // By task, so a loop costs one header.
  std::map<std::string, DumpEntry> by_name;
  for (const DumpFile& file : files) {
    const auto [name, is_new] = names.try_emplace({file.name.task, file.name.stream});
    if (is_new) name->second = NameInHeader(file);
    if (FileSpelling(name->second) != entry.key) return {std::move(entry)};
    DumpEntry& own = by_name[name->second];
    std::ranges::move(own.files, std::back_inserter(own.older));
    own.key = name->second;
    own.type = file.name.type;
    own.timestamp = file.name.timestamp;
    own.files = {file};
  }
  if (by_name.size() == 1) return {std::move(entry)};
  std::vector<DumpEntry> entries;
  entries.reserve(by_name.size());
  for (auto& [name, own] : by_name) entries.push_back(std::move(own));
  return entries;
}

void WarnOfOlderFiles(const std::string& origin, const std::vector<DumpEntry>& entries,
                      std::vector<std::string>& warnings) {
  std::vector<std::string> names;
  for (const DumpEntry& entry : entries) {
    if (!entry.older.empty()) names.push_back(entry.key);
  }
  if (names.empty()) return;
  warnings.push_back(
      Format("{}: holds several files for {}, and only the latest counts; to check another run, give it its own folder",
             origin, Listed(names)));
}

}  // namespace

const Item* Record::Find(Role role, int64_t index) const {
  const std::vector<Item>& items = role == Role::kOutput ? outputs : inputs;
  const auto found = std::ranges::lower_bound(items, index, {}, &Item::index);
  return found != items.end() && found->index == index ? &*found : nullptr;
}

DumpSet::DumpSet(const RunPlace& place, SliceKeys keys, WorkerPool& pool)
    : origin_(place.path), is_one_file_(!IsFolder(place.path)) {
  const std::vector<DumpEntry> entries = ListEntries(place, keys);
  kind_ = entries.front().files.front().name.kind;
  std::vector<Record> records(entries.size());
  pool.ForEachReading(entries.size(), [&](size_t i) { records[i] = ReadRecord(entries[i]); });
  for (Record& record : records) Add(std::move(record));
  for (Record& record : records_) std::ranges::stable_sort(record.outputs, {}, &Item::index);
}

std::vector<DumpEntry> DumpSet::ListEntries(const RunPlace& place, SliceKeys keys) {
  if (is_one_file_) return {EntryOfFile(place.path)};
  std::vector<DumpEntry> entries;
  for (const Path& path : place.parts.empty() ? std::vector<Path>{place.path} : place.parts) {
    DumpFolder folder = IndexDumpFolder(path, keys);
    for (DumpEntry& entry : folder.entries) {
      std::ranges::move(SplitNamesakes(std::move(entry)), std::back_inserter(entries));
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
  WarnOfOlderFiles(origin_, latest, warnings_);
  return latest;
}

void DumpSet::Add(Record record) {
  const auto [place, is_new] = by_key_.try_emplace(record.key, records_.size());
  by_key_without_batch_[WithoutBatch(record.key)] = place->second;
  if (is_new) return records_.push_back(std::move(record));
  std::ranges::move(record.outputs, std::back_inserter(records_[place->second].outputs));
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

const Record* DumpSet::FindSame(const Record& record, const DumpSet& other) const {
  const Record* same = FindInAnyBatch(record.key);
  if (same == nullptr) same = Find(record.name);
  if (same == nullptr || same->name == record.name || !is_device()) return same;
  const Record* namesake = other.Find(same->name);
  return namesake != nullptr && namesake->name == same->name ? nullptr : same;
}

}  // namespace opdiff::ascend
