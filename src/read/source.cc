#include "read/source.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/text.h"
#include "formats/tensors/tensor_file.h"
#include "formats/text/unicode.h"
#include "read/ascend/tree.h"
#include "read/hdf5_dump.h"
#include "read/loose_tensors.h"
#include "read/recording/recording.h"
#include "read/side_files.h"
#include "read/tensor_folder.h"

namespace opdiff {
namespace {

// The 3 of a folder named "rank3" or "rank03".
std::optional<int64_t> NumberAfter(std::string_view prefix, const Path& folder) {
  const std::string name = folder.filename();
  return name.starts_with(prefix) ? ParseCount(name.substr(prefix.size())) : std::nullopt;
}

// What the names of the enclosing folders say.
RunId IdFromPath(const Path& path, bool is_file) {
  std::error_code ignored;
  Path folder = std::filesystem::absolute(path, ignored).lexically_normal();
  if (is_file || !folder.has_filename()) folder = folder.parent_path();
  const std::optional<int64_t> step = NumberAfter("step", folder);
  return {step ? step : NumberAfter("step", folder.parent_path()), NumberAfter("rank", folder)};
}

bool IsRenamedDumpFile(const Path& file) {
  return Lowercase(file.extension().native()) == ".json" && (LooksLikeFrameworkDump(file) || IsRecordingIndex(file));
}

// A link whose folder is gone stands for a run that was lost.
bool IsOrWasFolder(const Path& path) {
  std::error_code ignored;
  return IsFolder(path) || (std::filesystem::is_symlink(path, ignored) && !std::filesystem::exists(path, ignored));
}

// The JSON file of the dump in a folder, even where it was renamed or lost.
std::optional<Path> FindDumpJson(const Path& folder) {
  for (const std::string_view name : {std::string_view("dump.json"), std::string_view("debug.json"), kRecordingIndex}) {
    if (IsFile(folder / name)) return folder / name;
  }
  std::vector<std::string> renamed;
  bool has_recorded_tensors = false;
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    if (IsRenamedDumpFile(it->path())) renamed.push_back(it->path());
    has_recorded_tensors = has_recorded_tensors || IsRecordedTensorFile(it->path().filename().native());
  }
  std::sort(renamed.begin(), renamed.end());
  if (renamed.size() > 1) Fail("{}: holds several dumps ({}); give one of them", folder.native(), Listed(renamed));
  if (!renamed.empty()) return renamed[0];
  if (has_recorded_tensors) return folder / kRecordingIndex;
  if (IsFile(folder / "stack.json") || IsFolder(folder / "dump_tensor_data")) return folder / "dump.json";
  return std::nullopt;
}

class DumpFinder {
 public:
  explicit DumpFinder(Source& source) : source_(source) {}

  // Whether any folder held a dump. If none did, the ranks are plain folders that happen to have such names.
  bool found() const { return found_; }

  void AddSteps(const Path& root) {
    for (const auto& [step, folder] : Numbered("step", root)) {
      if (!IsFolder(folder) || !AddRanks(folder, step)) AddRun(folder, {step, std::nullopt});
    }
  }

  bool AddRanks(const Path& step_folder, std::optional<int64_t> step) {
    const size_t before = source_.runs.size();
    if (IsFolder(step_folder / "rank")) AddRun(step_folder / "rank", {step, std::nullopt});
    for (const auto& [rank, folder] : Numbered("rank", step_folder)) AddRun(folder, {step, rank});
    if (source_.runs.size() > before) return true;
    // A process that has no rank writes to proc<pid>.
    const std::map<int64_t, Path> processes = Numbered("proc", step_folder);
    if (processes.size() > 1) {
      Fail("{}: holds the dumps of {} processes, such as {} and {}; give one of those folders", step_folder.native(),
           processes.size(), processes.begin()->second.filename().native(),
           processes.rbegin()->second.filename().native());
    }
    if (!processes.empty()) AddRun(processes.begin()->second, {step, std::nullopt});
    return !processes.empty();
  }

 private:
  void AddRun(const Path& folder, const RunId& id) {
    const std::optional<Path> file = FindDumpJson(folder);
    found_ = found_ || file.has_value();
    source_.runs.push_back({id, file.value_or(folder / "dump.json")});
  }

  std::map<int64_t, Path> Numbered(std::string_view prefix, const Path& parent) {
    std::map<int64_t, Path> folders;
    for (const Path& entry : ListFolder(parent)) {
      const std::string name = entry.filename();
      if (!name.starts_with(prefix) || name == prefix || !IsOrWasFolder(entry)) continue;
      const std::optional<int64_t> number = NumberAfter(prefix, entry);
      if (!number) {
        source_.warnings.push_back(
            Format("{}: ignored, as its name is not {}<number>; give its path to compare it", entry.native(), prefix));
      } else if (const auto [first, is_new] = folders.emplace(*number, entry); !is_new) {
        Fail("{}: both {} and {} are {} {}; rename one, or give its path", parent.native(),
             first->second.filename().native(), name, prefix, *number);
      }
    }
    return folders;
  }

  Source& source_;
  bool found_ = false;
};

Source FindInFile(const Path& path) {
  const File file(path);
  if (IsCheckpointIndex(path)) return {path, SourceKind::kTensorFolder, {{{}, path}}};
  if (LooksLikeHdf5(file)) return {path, SourceKind::kHdf5Dump, {{{}, path}}};
  if (!LooksLikeTensorFile(file)) {
    if (std::optional<Source> dump = ascend::FindDumpFile(path)) return std::move(*dump);
  }
  const bool json = Lowercase(path.extension().native()) == ".json" || !JsonObjectHead(file).empty();
  // Anything else goes to the tensor reader, which can best say what is wrong with it.
  if (!json || LooksLikeTensorFile(file)) return {path, SourceKind::kTensorFile, {{{}, path}}};
  return {path, SourceKind::kFrameworkDump, {{IdFromPath(path, true), path}}};
}

// Results that were saved by hand beside a dump are no part of it.
Source WithGapsBeside(Source dump) {
  std::vector<std::string> names;
  for (const Path& entry : ListFolder(dump.path)) {
    const std::string suffix = Lowercase(entry.extension().native());
    const bool holds_numbers = HasTensorSuffix(entry) || suffix == ".bin" || suffix == ".raw" || suffix == ".pkl";
    if (holds_numbers && !NamesNoResults(entry) && !IsRecordedTensorFile(entry.filename().native()))
      names.push_back(entry.filename());
  }
  if (!names.empty()) {
    dump.gaps.push_back(
        Format("{}: has {} beside its dump; compare such files by their own paths, and keep them elsewhere",
               dump.path.native(), Listed(names)));
  }
  return dump;
}

Source FindInFolder(const Path& path) {
  const RunId id = IdFromPath(path, false);
  if (const std::optional<Path> file = FindDumpJson(path))
    return WithGapsBeside({path, SourceKind::kFrameworkDump, {{id, *file}}});
  Source source{.path = path, .lists_ranks = true};
  DumpFinder finder(source);
  if (!finder.AddRanks(path, id.step)) {
    source.lists_steps = true;
    finder.AddSteps(path);
  }
  if (finder.found()) return WithGapsBeside(std::move(source));
  const std::vector<Path> modes = FindModeFolders(path);
  if (modes.size() == 1) return FindInFolder(modes[0]);
  if (!modes.empty()) {
    Fail("{}: holds a dump for each of MindSpore's modes; give {} or {}", path.native(), modes[0].native(),
         modes[1].native());
  }
  if (std::optional<Source> dumps = ascend::FindDumpRuns(path)) return std::move(*dumps);
  for (const Path& entry : ListFolder(path)) {
    if (IsFile(entry / "dump.json") || IsFolder(entry / "step0")) {
      Fail("{}: is not a dump itself, but {} in it looks like one; give that path", path.native(), entry.native());
    }
  }
  if (const TensorFolder found = ListTensorFolder(path); found.members.empty() && found.gaps.empty()) {
    std::vector<std::string> names;
    for (const Path& other : found.others) names.push_back(other.filename());
    Fail("{}: holds no dump.json, no step or rank folder with one, and no tensor file{}", path.native(),
         names.empty() ? "; check the path"
                       : Format(", only {}; check the path, or save those as .pt, .npy or safetensors", Listed(names)));
  }
  return {path, SourceKind::kTensorFolder, {{{}, path}}};
}

}  // namespace

Source FindRuns(const Path& path) {
  if (path.empty()) Fail("a path is empty; check the variable that should hold it");
  std::error_code ignored;
  if (std::filesystem::status(path, ignored).type() == std::filesystem::file_type::not_found) {
    const Path link = std::filesystem::read_symlink(path, ignored);
    if (!link.empty()) Fail("{}: is a link to {}, which is missing; mend the link", path.native(), link.native());
    Fail("{}: no such file or folder; check the path", path.native());
  }
  return IsFolder(path) ? FindInFolder(path) : FindInFile(path);
}

std::vector<Path> FindModeFolders(const Path& root) {
  std::vector<Path> folders;
  for (const Path& folder : {root / "graph", root / "pynative"}) {
    const auto is_step = [](const Path& entry) { return NumberAfter("step", entry).has_value(); };
    if (IsFolder(folder) && std::ranges::any_of(ListFolder(folder), is_step)) folders.push_back(folder);
  }
  return folders;
}

std::vector<Path> ListTensorFiles(const Source& source) {
  if (source.kind == SourceKind::kTensorFile || source.kind == SourceKind::kHdf5Dump) return {source.path};
  std::vector<Path> files;
  if (source.kind == SourceKind::kTensorFolder) {
    const TensorFolder found = ListTensorFolder(source.path);
    for (const TensorFolder::Member& member : found.members) files.push_back(member.path);
    for (const TensorFolder::Index& index : found.indices) files.push_back(index.path);
    files.insert(files.end(), found.others.begin(), found.others.end());
    return files;
  }
  for (const RunPlace& place : source.runs) {
    if (source.IsAscend()) {
      for (const Path& part : place.parts.empty() ? std::vector<Path>{place.path} : place.parts) {
        std::ranges::move(IsFolder(part) ? ListFolder(part) : std::vector<Path>{part}, std::back_inserter(files));
      }
    } else if (IsRecordingIndex(place.path)) {
      std::ranges::move(ListFolder(std::filesystem::absolute(place.path).parent_path()), std::back_inserter(files));
    } else if (const std::optional<Path> folder = FindTensorFolder(place.path)) {
      std::ranges::move(ListFolder(*folder), std::back_inserter(files));
    }
  }
  return files;
}

Run ReadRun(const Source& source, const RunPlace& place, const ReadOptions& options, WorkerPool& pool,
            Progress* progress) {
  if (source.kind == SourceKind::kInMemory) return source.in_memory();
  if (source.kind == SourceKind::kFrameworkDump) {
    return IsRecordingIndex(place.path) ? ReadRecording(place.path, options, progress)
                                        : ReadFrameworkDump(place.path, options, pool, progress);
  }
  if (source.kind == SourceKind::kHdf5Dump) return ReadHdf5Dump(place.path).run;
  return ReadLooseTensors(place.path, Depth::kEverything, pool);
}

}  // namespace opdiff
