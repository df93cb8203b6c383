#include "read/ascend/folder.h"

#include <algorithm>
#include <array>
#include <unordered_set>
#include <vector>

#include "base/format.h"
#include "base/text.h"
#include "formats/sheets/table_reader.h"
#include "read/side_files.h"

namespace opdiff::ascend {
namespace {

bool IsDigits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

constexpr size_t kDatedDigits = 16;

uint64_t Timestamp(std::string_view field) { return static_cast<uint64_t>(ParseCount(field).value_or(0)); }

std::optional<DumpKind> KindOfSuffix(std::string_view suffix) {
  if (suffix == "npy") return DumpKind::kNumpy;
  if (suffix == "pb") return DumpKind::kOriginalModel;
  if (suffix == "quant") return DumpKind::kQuantizedModel;
  return std::nullopt;
}

// Anything may follow the timestamp, but these words are those of a file that was made from a dump.
bool MarksAnotherFile(std::string_view field) {
  constexpr std::string_view kWords[] = {"input", "output",      "l1buffer", "space", "pt",
                                         "npz",   "safetensors", "csv",      "log"};
  return std::ranges::find(kWords, field) != std::end(kWords);
}

// One to three numbers lie between the name and the timestamp, and four may follow it. A clock that was never set
// gives fewer digits, and then only the count of the numbers tells.
size_t TimeField(const std::vector<std::string_view>& fields) {
  constexpr size_t kFirst = 3;
  constexpr size_t kLast = 5;
  constexpr size_t kFollowing = 4;
  size_t end = kFirst;
  for (; end < fields.size() && IsDigits(fields[end]); ++end) {
    if (end <= kLast && fields[end].size() == kDatedDigits) return end;
  }
  return std::min(end > kFirst + kFollowing ? end - kFollowing - 1 : end - 1, kLast);
}

std::optional<DumpName> ParseDeviceName(const std::vector<std::string_view>& fields) {
  constexpr int64_t kFftsPlus = 4;
  if (fields[1].empty() || !IsDigits(fields[2]) || !IsDigits(fields[3])) return std::nullopt;
  if (std::any_of(fields.begin() + 4, fields.end(), MarksAnotherFile)) return std::nullopt;
  const size_t time_field = TimeField(fields);
  const bool has_stream = time_field > 3;
  const std::optional<int64_t> task = ParseCount(fields[time_field - (has_stream ? 2 : 1)]);
  if (!task) return std::nullopt;
  DumpName name{.type = std::string(fields[0]),
                .name = std::string(fields[1]),
                .timestamp = Timestamp(fields[time_field]),
                .task = *task};
  if (has_stream) name.stream = ParseCount(fields[time_field - 1]);
  if (fields.size() > time_field + 4) {
    name.sliced = ParseCount(fields.end()[-4]) == kFftsPlus || fields.end()[-4] == "FFTSPLUS";
    name.context = ParseCount(fields.end()[-3]);
    name.thread = ParseCount(fields.end()[-2]).value_or(0);
  }
  return name;
}

bool IsMappingFile(const Path& path) { return Lowercase(path.filename().native()) == "mapping.csv"; }

// A name that was too long is replaced by a number.
bool IsNumber(std::string_view file_name) {
  if (file_name.ends_with(".npy")) file_name.remove_suffix(4);
  return file_name.find_first_not_of("0123456789") == std::string_view::npos;
}

std::string_view KindText(DumpKind kind) {
  constexpr std::array<std::string_view, 4> kTexts = {"a device's dumps", ".npy files", ".pb files", ".quant files"};
  return kTexts[static_cast<size_t>(kind)];
}

std::vector<SliceMark> FindSliceMarks(std::string_view op_name) {
  constexpr std::string_view kMark = "_lxslice";
  std::vector<SliceMark> marks;
  for (size_t at = op_name.find(kMark); at != std::string_view::npos; at = op_name.find(kMark, at + 1)) {
    const size_t digits = at + kMark.size();
    const size_t end = std::min(op_name.find_first_not_of("0123456789", digits), op_name.size());
    if (const auto number = ParseCount(op_name.substr(digits, end - digits))) marks.push_back({at, end, *number});
  }
  return marks;
}

// Nothing for a slice that has no key under these rules.
std::optional<std::string> KeyOf(const DumpName& name, SliceKeys keys) {
  if (name.kind != DumpKind::kDevice) return Format("{}.{}", name.name, name.index);
  if (keys == SliceKeys::kOneByOne) return name.name;
  const std::vector<SliceMark> marks = FindSliceMarks(name.name);
  if (marks.empty()) return WithoutSubgraph(name.name);
  if (keys == SliceKeys::kForGraph) return WithoutSliceMarks(name.name);
  std::string key = WithoutSubgraph(marks[0].end == name.name.size() ? name.name.substr(0, marks[0].start) : name.name);
  if (!FindSliceMarks(key).empty()) return std::nullopt;
  return key;
}

DumpEntry MakeEntry(std::string key, std::vector<DumpFile> files, SliceKeys keys) {
  // Of equal timestamps, the last in natural order wins.
  const DumpFile latest = *std::max_element(files.rbegin(), files.rend(), [](const DumpFile& a, const DumpFile& b) {
    return a.name.timestamp < b.name.timestamp;
  });
  DumpEntry entry{.key = std::move(key), .type = latest.name.type, .timestamp = latest.name.timestamp};
  const bool manual = latest.name.kind == DumpKind::kDevice && !FindSliceMarks(latest.name.name).empty();
  entry.joined = manual ? keys != SliceKeys::kOneByOne : latest.name.sliced;
  if (!entry.joined) {
    entry.files = {latest};
    std::erase_if(files, [&](const DumpFile& file) { return file.path == latest.path; });
    std::ranges::stable_sort(files, {}, [](const DumpFile& file) { return file.name.timestamp; });
    entry.older = std::move(files);
    return entry;
  }
  const auto is_fellow = [&](const DumpFile& file) { return file.name.sliced == latest.name.sliced; };
  std::ranges::copy_if(files, std::back_inserter(entry.older), std::not_fn(is_fellow));
  std::erase_if(files, std::not_fn(is_fellow));
  std::stable_sort(files.begin(), files.end(), [](const DumpFile& a, const DumpFile& b) {
    return std::pair(SlicePosition(a.name), a.name.timestamp) < std::pair(SlicePosition(b.name), b.name.timestamp);
  });
  entry.files = std::move(files);
  return entry;
}

void WarnOfSkipped(const Path& folder, const std::vector<std::string>& names, std::string_view why,
                   std::vector<std::string>& warnings) {
  if (names.empty()) return;
  warnings.push_back(
      Format("{}: skipped {} {}: {}", folder.native(), Counted(names.size(), "file"), why, Listed(names, 3)));
}

struct Listing {
  std::vector<DumpFile> files;
  std::vector<std::string> unlisted;  // These have a number for a name.
  std::vector<Path> others;
  bool has_mapping = false;
};

Listing ListFiles(const Path& folder, std::vector<std::string>& warnings) {
  const std::vector<Path> paths = ListFolder(folder);
  const auto mapping = std::ranges::find_if(paths, IsMappingFile);
  const RealNames real_names = mapping == paths.end() ? RealNames() : ReadRealNames(*mapping, warnings);
  Listing listing{.has_mapping = mapping != paths.end() && IsFile(*mapping)};
  for (const Path& path : paths) {
    const std::string own_name = path.filename().native();
    const bool renamed = IsNumber(own_name);
    const auto real = renamed ? real_names.find(own_name) : real_names.end();
    const std::string& real_name = real == real_names.end() ? own_name : real->second;
    if (std::optional<DumpName> name = ParseDumpName(real_name)) {
      listing.files.push_back({path, std::move(*name), renamed, real_name});
    } else if (renamed && real == real_names.end() && !IsFolder(path)) {
      listing.unlisted.push_back(Printable(own_name, 100));
    } else if (!IsMappingFile(path)) {
      listing.others.push_back(path);
    }
  }
  return listing;
}

// Converting a dump gives files whose names start with its own.
bool IsMadeFromOneOf(const std::unordered_set<std::string>& dump_names, std::string_view name) {
  for (size_t end = name.find('.'); end != name.npos; end = name.find('.', end + 1)) {
    if (dump_names.contains(std::string(name.substr(0, end)))) return true;
  }
  return false;
}

bool MayHoldResults(const Path& path) {
  // The model that wrote the dumps is often kept beside them.
  if (path.filename().native().starts_with('.') || path.extension() == ".om" || path.extension() == ".json" ||
      path.extension() == ".onnx")
    return false;
  // A device that is asked for statistics writes them under a dump's name, with the suffix .csv.
  const std::optional<DumpName> name = ParseDumpName(path.stem().native());
  return (name && name->IsDated()) || (!NamesNoResults(path) && CouldHoldResults(path, true));
}

void NoteSkipped(const Listing& listing, DumpFolder& index) {
  WarnOfSkipped(index.origin, listing.unlisted, "with a number for a name that mapping.csv does not list",
                index.losses);
  if (!listing.unlisted.empty()) {
    index.losses.back() += listing.has_mapping ? "; copy mapping.csv again, as a spreadsheet rounds its numbers"
                                               : "; copy the mapping.csv that was dumped with them";
  }
  if (listing.others.empty()) return;
  std::unordered_set<std::string> dump_names;
  for (const DumpFile& file : listing.files) dump_names.insert(file.path.filename());
  std::vector<std::string> results;
  std::vector<std::string> harmless;
  for (const Path& path : listing.others) {
    const std::string name = path.filename();
    if (!IsFolder(path)) {
      (!IsMadeFromOneOf(dump_names, name) && MayHoldResults(path) ? results : harmless).push_back(Printable(name, 100));
    } else if (!listing.files.empty() && RecogniseDumpFolder(path) == DumpKind::kDevice &&
               listing.files[0].name.kind == DumpKind::kDevice) {
      index.losses.push_back(
          Format("{}: holds dumps too, but is no part of the run in the folder above; move it away", path.native()));
    }
  }
  WarnOfSkipped(index.origin, results, "not named as dumps are, which could hold results", index.losses);
  if (!results.empty()) index.losses.back() += "; name them so, or move them away";
  WarnOfSkipped(index.origin, harmless, "not named as dumps are", index.warnings);
}

}  // namespace

RealNames ReadRealNames(const Path& file, std::vector<std::string>& warnings) {
  RealNames names;
  if (!IsFile(file)) return names;
  try {
    ReadTable(file, [&](const TableRow& row) { names[std::string(row.Text(0))] = row.Text(1); });
  } catch (const Error& error) {
    warnings.emplace_back(error.what());
  }
  return names;
}

bool DumpName::IsDated() const { return std::to_string(timestamp).size() == kDatedDigits; }

std::optional<DumpName> ParseDumpName(std::string_view file_name) {
  const std::vector<std::string_view> fields = Split(file_name, '.');
  if (fields.size() < 4 || fields[0].empty()) return std::nullopt;
  const std::optional<DumpKind> kind = KindOfSuffix(fields.back());
  if (!kind) return ParseDeviceName(fields);
  const std::optional<int64_t> index = ParseCount(fields[1]);
  if (fields.size() != 4 || !index || !IsDigits(fields[2])) return std::nullopt;
  return DumpName{.kind = *kind, .name = std::string(fields[0]), .index = *index, .timestamp = Timestamp(fields[2])};
}

std::optional<ApiCall> ParseApiCall(std::string_view type) {
  const bool of_kernel = type.ends_with("_L0");
  if (!of_kernel && !type.ends_with("_L2")) return std::nullopt;
  type.remove_suffix(3);
  const size_t mark = type.rfind('_');
  const std::optional<int64_t> number = mark == type.npos ? std::nullopt : ParseCount(type.substr(mark + 1));
  if (!number) return std::nullopt;
  return ApiCall{std::string(type.substr(0, mark)), *number, of_kernel};
}

std::string FileSpelling(std::string_view op_name) {
  std::string spelling(op_name);
  std::replace_if(
      spelling.begin(), spelling.end(), [](char c) { return c == ' ' || c == '.' || c == '/' || c == '\\'; }, '_');
  return spelling;
}

std::string WithoutSliceMarks(std::string_view op_name) {
  std::string plain;
  size_t done = 0;
  for (const SliceMark& mark : FindSliceMarks(op_name)) {
    plain += op_name.substr(done, mark.start - done);
    done = mark.end;
  }
  return plain.append(op_name.substr(done));
}

std::vector<int64_t> SlicePosition(const DumpName& name) {
  std::vector<int64_t> position;
  for (const SliceMark& mark : FindSliceMarks(name.name)) position.push_back(mark.number);
  if (position.empty()) position.push_back(name.thread);
  return position;
}

std::string WithoutSubgraph(std::string name) {
  constexpr std::string_view kMark = "sgt_graph_";
  if (!Contains(name, "_sgt_graph")) return name;
  for (size_t at = name.rfind(kMark); at != std::string::npos && at > 0; at = name.rfind(kMark, at - 1)) {
    const size_t end = name.find_first_not_of("0123456789", at + kMark.size());
    if (end != std::string::npos && end > at + kMark.size() && name[end] == '_') return name.substr(end + 1);
  }
  return name;
}

const DumpEntry* DumpFolder::Find(std::string_view key) const {
  const auto found = positions.find(key);
  return found == positions.end() ? nullptr : &entries[found->second];
}

std::vector<DumpFile> ListDumpFiles(const Path& folder) {
  std::vector<std::string> ignored;
  return ListFiles(folder, ignored).files;
}

DumpFolder IndexDumpFolder(const Path& folder, SliceKeys keys, const std::string& label) {
  DumpFolder index{.origin = label.empty() ? folder.native() : label};
  Listing listing = ListFiles(folder, index.warnings);
  NoteSkipped(listing, index);
  std::vector<DumpFile>& files = listing.files;
  if (files.empty()) {
    const std::optional<Path> below = FindDumpsBelow(folder);
    const std::vector<std::string>& reasons = index.losses.empty() ? index.warnings : index.losses;
    Fail(
        "{}: holds no file named as a dump is, such as Conv2D.conv1.3.2.<timestamp> or conv1.0.<timestamp>.npy{}; "
        "give the folder that holds the files themselves{}",
        folder.native(), reasons.empty() ? "" : " (" + reasons[0] + ")", below ? ", such as " + below->native() : "");
  }
  index.kind = files[0].name.kind;
  std::map<std::string, std::vector<DumpFile>> by_key;
  std::vector<std::string> keyless;
  for (DumpFile& file : files) {
    if (file.name.kind != index.kind) {
      Fail("{}: holds both {} and {}, such as {}; keep each kind in a folder of its own", folder.native(),
           KindText(index.kind), KindText(file.name.kind), Printable(file.path.filename().native(), 100));
    }
    if (const std::optional<std::string> key = KeyOf(file.name, keys)) {
      by_key[*key].push_back(std::move(file));
    } else {
      keyless.push_back(Printable(file.real_name, 100));
    }
  }
  WarnOfSkipped(index.origin, keyless, "of slices that only a graph can join", index.losses);
  for (auto& [key, fellows] : by_key) index.entries.push_back(MakeEntry(key, std::move(fellows), keys));
  std::stable_sort(index.entries.begin(), index.entries.end(),
                   [](const DumpEntry& a, const DumpEntry& b) { return a.timestamp < b.timestamp; });
  for (size_t i = 0; i < index.entries.size(); ++i) index.positions[index.entries[i].key] = i;
  return index;
}

std::optional<Path> FindDumpsBelow(const Path& folder) {
  constexpr size_t kMostFolders = 64;
  std::vector<Path> folders = {folder};
  for (size_t i = 0; i < std::min(folders.size(), kMostFolders); ++i) {
    if (i > 0 && RecogniseDumpFolder(folders[i])) return folders[i];
    std::vector<Path> children;
    std::error_code error;
    for (std::filesystem::directory_iterator it(folders[i], error), end; !error && it != end; it.increment(error)) {
      if (IsFolder(it->path())) children.push_back(it->path());
    }
    std::ranges::sort(children);
    std::ranges::move(children, std::back_inserter(folders));
  }
  return std::nullopt;
}

std::optional<DumpKind> RecogniseDumpFolder(const Path& folder) {
  try {
    std::array<size_t, 4> counts{};
    std::array<bool, 4> sure{};
    for (const DumpFile& file : ListDumpFiles(folder)) {
      const auto kind = static_cast<size_t>(file.name.kind);
      ++counts[kind];
      sure[kind] =
          sure[kind] || file.name.IsDated() || (file.name.kind != DumpKind::kNumpy && LooksLikeDump(file.path));
    }
    for (size_t kind = 0; kind < counts.size(); ++kind) counts[kind] = sure[kind] ? counts[kind] : 0;
    const auto* most = std::max_element(counts.begin(), counts.end());
    if (*most > 0) return static_cast<DumpKind>(most - counts.begin());
  } catch (const Error&) {
    // Whoever reads the folder as something else meets the same fault, and reports it.
  }
  return std::nullopt;
}

}  // namespace opdiff::ascend
