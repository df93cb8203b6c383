#include "read/source.h"

#include <algorithm>
#include <map>

#include "base/format.h"
#include "base/text.h"
#include "formats/foreign_formats.h"
#include "read/ascend/reader.h"
#include "read/ascend/torchair.h"
#include "read/folders.h"
#include "read/hdf5/dump.h"
#include "read/kernels/atb.h"
#include "read/kernels/mindspore.h"
#include "read/msprobe/dump.h"
#include "read/polygraphy/reader.h"
#include "read/recording/recording.h"
#include "read/sglang/reader.h"
#include "read/tensors/reader.h"

namespace opdiff {
namespace {

// The first reader that recognises a path gets it. Step and rank folders are looked for before any other folder.
const std::vector<std::shared_ptr<const Reader>>& Readers() {
  static const std::vector<std::shared_ptr<const Reader>> kReaders = {
      Hdf5Reader(),                  //
      sglang::DumperReader(),        //
      sglang::PassReader(),          //
      PolygraphyReader(),            //
      ascend::ModelOutputsReader(),  //
      ascend::DeviceDumpReader(),    //
      ascend::FxDumpReader(),        //
      kernels::AtbReader(),          //
      kernels::MindSporeReader(),    //
      TensorFolderReader(),          // It takes any other folder.
      RecordingReader(),             //
      MsprobeReader(),               // It takes any other JSON file.
      TensorFileReader(),            // It takes any other file, since it can best say what is wrong with one.
  };
  return kReaders;
}

// What the names of the enclosing folders say.
RunId IdFromPath(const Path& path, bool is_file) {
  std::error_code ignored;
  Path folder = std::filesystem::absolute(path, ignored).lexically_normal();
  if (is_file || !folder.has_filename()) folder = folder.parent_path();
  const std::optional<int64_t> step = NumberAfter("step", folder);
  return {step ? step : NumberAfter("step", folder.parent_path()), NumberAfter("rank", folder)};
}

// A link whose folder is gone stands for a run that was lost.
bool IsOrWasFolder(const Path& path) {
  std::error_code ignored;
  return IsFolder(path) || (std::filesystem::is_symlink(path, ignored) && !std::filesystem::exists(path, ignored));
}

[[noreturn]] void FailSeveralDumps(const Path& folder, const std::vector<std::string>& files) {
  Fail("{}: holds several dumps ({}); give one of them", folder.native(), Listed(files));
}

// A run whose index is there goes before one that has lost it.
std::optional<Source> RecogniseRunFolder(const Path& folder) {
  std::optional<Source> found;
  for (const auto& reader : Readers()) {
    std::optional<Source> run = reader->traits().in_rank_folders ? reader->Recognise(folder) : std::nullopt;
    if (!run || (found && (!IsFile(run->runs[0].path) || run->runs[0].path == found->runs[0].path))) continue;
    if (found && IsFile(found->runs[0].path)) FailSeveralDumps(folder, {found->runs[0].path, run->runs[0].path});
    found = std::move(run);
  }
  return found;
}

// Walks ROOT/step<N>/<rank<N>, rank or proc<pid>>, from any level.
class RankFolders {
 public:
  explicit RankFolders(const Path& path) : source_{.path = path} {}

  // Nothing if no folder holds a run. The ranks are then plain folders that happen to have such names.
  std::optional<Source> Find() && {
    const RunId id = IdFromPath(source_.path, false);
    AddRun(source_.path, id);
    if (source_.reader == nullptr) AddBelow(id.step);
    if (source_.reader == nullptr) return std::nullopt;
    for (const size_t run : lost_) source_.runs[run].path /= source_.traits.index_name;
    NoteFilesBeside(source_, [&](const Path& entry) {
      // The walk has answered for these folders. A process writes to proc<pid> until it has its rank.
      const std::string name = entry.filename();
      const bool is_level = name.starts_with("step") || name.starts_with("rank") || NumberAfter("proc", entry);
      return (is_level && IsFolder(entry)) || source_.reader->Owns(name);
    });
    return std::move(source_);
  }

 private:
  void AddBelow(std::optional<int64_t> step) {
    source_.runs.clear();
    lost_.clear();
    source_.lists_ranks = true;
    if (AddRanks(source_.path, step)) return;
    source_.lists_steps = true;
    for (const auto& [number, folder] : Numbered("step", source_.path)) {
      if (!IsFolder(folder) || !AddRanks(folder, number)) AddRun(folder, {number, std::nullopt});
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

  // The first run that is found chooses the reader of them all.
  void AddRun(const Path& folder, const RunId& id) {
    const std::optional<Source> run = source_.reader ? source_.reader->Recognise(folder) : RecogniseRunFolder(folder);
    if (run) {
      source_.reader = run->reader;
      source_.traits = run->traits;
    } else {
      lost_.push_back(source_.runs.size());
    }
    source_.runs.push_back({id, run ? run->runs[0].path : folder});
  }

  std::map<int64_t, Path> Numbered(std::string_view prefix, const Path& parent) {
    std::map<int64_t, Path> folders;
    for (const Path& entry : ListFolder(parent, prefix)) {
      const std::string name = entry.filename();
      if (name == prefix || !IsOrWasFolder(entry)) continue;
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

  Source source_;
  std::vector<size_t> lost_;  // No reader recognised the folders of these runs.
};

}  // namespace

std::optional<Source> Reader::FindIndexedRun(const Path& folder, std::initializer_list<std::string_view> names,
                                             bool (*is_index)(const Path&)) const {
  for (const std::string_view name : names) {
    if (IsFile(folder / name)) return OneRun(folder, folder / name);
  }
  std::vector<std::string> renamed;
  bool has_remains = false;
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    if (Lowercase(it->path().extension().native()) == ".json" && is_index(it->path())) renamed.push_back(it->path());
    has_remains = has_remains || Owns(it->path().filename().native());
  }
  std::ranges::sort(renamed);
  if (renamed.size() > 1) FailSeveralDumps(folder, renamed);
  if (renamed.empty() && !has_remains) return std::nullopt;
  return OneRun(folder, renamed.empty() ? folder / traits_.index_name : Path(renamed[0]));
}

Contents Reader::ListContents(const RunPlace& place, WorkerPool& pool, Progress* progress) const {
  return ContentsOf(place, Read(place, {.call_sites = false, .parents = false}, pool, progress));
}

Contents Reader::ContentsOf(const RunPlace& place, Run run) {
  const auto kept = std::make_shared<const Run>(std::move(run));
  Contents contents{.place = place, .warnings = kept->warnings, .failures = kept->gaps, .owner = kept};
  for (const Operator& op : kept->ops) {
    for (const Value& value : op.values) {
      if (!value.IsTensor()) continue;
      ListedTensor& listed = contents.tensors.emplace_back(
          ListedTensor{.key = kept->NameOf(value), .dtype = std::string(value.DTypeName()), .shape = value.shape()});
      for (size_t i = 0; i < kStatisticCount; ++i) listed.statistics[i] = value.statistics[i].Number();
      if (kept->open && !value.file.empty()) listed.open = [owner = kept.get(), &value] { return owner->open(value); };
    }
  }
  return contents;
}

Source FindRuns(const Path& path) {
  if (path.empty()) Fail("a path is empty; check the variable that should hold it");
  std::error_code ignored;
  if (std::filesystem::status(path, ignored).type() == std::filesystem::file_type::not_found) {
    const Path link = std::filesystem::read_symlink(path, ignored);
    if (!link.empty()) Fail("{}: is a link to {}, which is missing; mend the link", path.native(), link.native());
    RefuseIfForeign(path);
    Fail("{}: no such file or folder; check the path", path.native());
  }
  const bool is_folder = IsFolder(path);
  if (is_folder) {
    if (std::optional<Source> source = RankFolders(path).Find()) return std::move(*source);
    const std::vector<Path> modes = FindModeFolders(path);
    if (modes.size() == 1) return FindRuns(modes[0]);
    if (!modes.empty()) {
      Fail("{}: holds a dump for each of MindSpore's modes; give {} or {}", path.native(), modes[0].native(),
           modes[1].native());
    }
  }
  for (const auto& reader : Readers()) {
    const bool numbered = reader->traits().in_rank_folders;
    std::optional<Source> source = numbered && is_folder ? std::nullopt : reader->Recognise(path);
    if (!source) continue;
    if (numbered) source->runs[0].id = IdFromPath(path, true);
    return std::move(*source);
  }
  Fail("{}: is nothing that opdiff reads; check the path", path.native());
}

std::vector<Path> FindModeFolders(const Path& root) {
  std::vector<Path> folders;
  for (const Path& folder : {root / "graph", root / "pynative"}) {
    const auto is_step = [](const Path& entry) { return NumberAfter("step", entry).has_value(); };
    if (IsFolder(folder) && std::ranges::any_of(ListFolder(folder), is_step)) folders.push_back(folder);
  }
  return folders;
}

void VisitContents(const Source& source, WorkerPool& pool, const std::function<void(const Contents&)>& visit) {
  for (const RunPlace& place : source.runs) {
    Contents contents{.place = place};
    try {
      contents = source.reader->ListContents(place, pool, nullptr);
    } catch (const Error& error) {
      if (source.runs.size() == 1) throw;
      contents.failures.emplace_back(error.what());
    }
    visit(contents);
  }
}

}  // namespace opdiff
