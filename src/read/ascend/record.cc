#include <algorithm>
#include <map>

#include "base/format.h"
#include "read/ascend/dump_set.h"

namespace opdiff::ascend {
namespace {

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
    Dump dump = ReadEntry(entry, &record.unread_files);
    if (is_device) record.name = entry.joined ? WithoutSliceMarks(dump.op_name) : dump.op_name;
    record.inputs = ItemsOf(std::move(dump.inputs), record.file, dump.variant);
    record.outputs = ItemsOf(std::move(dump.outputs), record.file, dump.variant);
    if (!is_device && record.outputs.empty()) Fail("{}: holds no output; dump it again", record.file);
  } catch (const Error& error) {
    record.problem = error.what();
  }
  if (std::optional<ApiCall> call = ParseApiCall(entry.type); call && entry.key.starts_with(CallKey(*call))) {
    record.name = record.key;
    record.type = first.name.name;
    record.call = std::move(call);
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

// Of an entry that is not joined.
std::vector<DumpFile> FilesByTime(const DumpEntry& entry) {
  std::vector<DumpFile> files = entry.older;
  files.push_back(entry.files[0]);
  return files;
}

// Makes the file the entry's latest.
void Displace(const std::string& key, const DumpFile& file, DumpEntry& entry) {
  std::ranges::move(entry.files, std::back_inserter(entry.older));
  entry.key = key;
  entry.type = file.name.type;
  entry.timestamp = file.name.timestamp;
  entry.files = {file};
}

std::vector<DumpEntry> ValuesOf(std::map<std::string, DumpEntry>&& by_key) {
  std::vector<DumpEntry> entries;
  entries.reserve(by_key.size());
  for (auto& [key, entry] : by_key) entries.push_back(std::move(entry));
  return entries;
}

// Files spell a/b and a.b alike, but their headers do not. Gives an entry for each operator.
std::vector<DumpEntry> SplitNamesakes(DumpEntry entry) {
  if (entry.older.empty() || entry.joined || entry.files[0].name.kind != DumpKind::kDevice) return {std::move(entry)};
  std::map<std::pair<int64_t, std::optional<int64_t>>, std::string> names;  // By task, so a loop costs one header.
  std::map<std::string, DumpEntry> by_name;
  for (const DumpFile& file : FilesByTime(entry)) {
    const auto [name, is_new] = names.try_emplace({file.name.task, file.name.stream});
    if (is_new) name->second = NameInHeader(file);
    if (FileSpelling(name->second) != entry.key) return {std::move(entry)};
    Displace(name->second, file, by_name[name->second]);
  }
  if (by_name.size() == 1) return {std::move(entry)};
  return ValuesOf(std::move(by_name));
}

// The name in an eager call's file is that of the API or the kernel, for all their calls. Gives an entry for each call.
std::vector<DumpEntry> SplitCalls(const DumpEntry& entry) {
  std::map<std::string, DumpEntry> by_key;
  for (const DumpFile& file : FilesByTime(entry)) {
    const std::optional<ApiCall> call = ParseApiCall(file.name.type);
    const std::string key = !call ? entry.key : CallKey(*call) + (call->of_kernel ? "/" + entry.key : "");
    Displace(key, file, by_key[key]);
  }
  return ValuesOf(std::move(by_key));
}

bool HasCalls(const DumpEntry& entry) {
  const auto is_call = [](const DumpFile& file) { return ParseApiCall(file.name.type).has_value(); };
  return !entry.joined && (is_call(entry.files[0]) || std::ranges::any_of(entry.older, is_call));
}

}  // namespace

const Item* Record::Find(Role role, int64_t index) const {
  const std::vector<Item>& items = Items(role);
  const auto found = std::ranges::lower_bound(items, index, {}, &Item::index);
  return found != items.end() && found->index == index ? &*found : nullptr;
}

std::string CallKey(const ApiCall& call) { return Format("{}_{}", call.api, call.number); }

std::vector<DumpEntry> SplitEntry(DumpEntry entry, bool literal) {
  return !literal && HasCalls(entry) ? SplitCalls(entry) : SplitNamesakes(std::move(entry));
}

std::vector<std::vector<Record>> ReadFiles(const std::vector<DumpEntry>& entries, bool with_older, WorkerPool& pool) {
  std::vector<std::vector<Record>> files(entries.size());
  std::vector<std::pair<size_t, size_t>> places;
  for (size_t i = 0; i < entries.size(); ++i) {
    files[i].resize(with_older ? entries[i].older.size() + 1 : 1);
    for (size_t k = 0; k < files[i].size(); ++k) places.emplace_back(i, k);
  }
  pool.ForEachReading(places.size(), [&](size_t place) {
    const auto [i, k] = places[place];
    DumpEntry older;
    if (k + 1 < files[i].size()) Displace(entries[i].key, entries[i].older[k], older);
    files[i][k] = ReadRecord(older.files.empty() ? entries[i] : older);
    if (!with_older) files[i][k].unread_files += entries[i].older.size();
  });
  return files;
}

}  // namespace opdiff::ascend
