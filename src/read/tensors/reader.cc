#include "read/tensors/reader.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "formats/foreign_formats.h"
#include "read/side_files.h"
#include "read/tensors/folder.h"
#include "read/tensors/model.h"

namespace opdiff {
namespace {

using Member = TensorFolder::Member;

constexpr size_t kMostOpenFiles = 64;
constexpr uint64_t kLargeFileBytes = 16 << 20;
// From here on, opening a file again for each of its tensors costs more than the rest of reading it.
constexpr size_t kManyTensors = 16;

// Makes one operator with one output for each tensor of a file, or of a folder of files. A tensor is named by its key,
// after its file's Member::prefix. A file with one bare tensor names it "tensor". With Depth::kTensors, a checkpoint is
// its weights alone, and files of other kinds get only a warning.
class LooseReader {
 public:
  LooseReader(const Path& path, Depth depth)
      : origin_(path),
        depth_(depth),
        of_folder_(IsFolder(path) || StandsForSeveralFiles(path)),
        found_(of_folder_ ? ListTensorFolder(path) : TensorFolder{.members = {{path}}}),
        gaps_(found_.gaps),
        saved_{.checkpoint = found_.checkpoint} {
    if (depth == Depth::kEverything || !found_.checkpoint) return;
    std::erase_if(found_.members, [&](const Member& member) {
      if (!member.weights) found_.left_out.push_back(NameOf(member.path));
      return !member.weights;
    });
  }

  Run Read(WorkerPool& pool) {
    std::vector<TensorFile> contents(found_.members.size());
    std::vector<std::string> failures(contents.size());
    pool.ForEachReading(contents.size(), [&](size_t index) {
      try {
        if (const std::optional<FileSet>& set = found_.members[index].set) {
          contents[index] = ReadFileSet(*set, depth_, pool);
          return;
        }
        const auto file = std::make_shared<File>(found_.members[index].path);
        contents[index] = ReadTensorFile(file, depth_);
        // A packed matrix is read in many small pieces, which would each open a released file again.
        if (contents.size() <= kMostOpenFiles && file->size_bytes() >= kLargeFileBytes) return;
        if (contents[index].tensors.size() < kManyTensors || !file->MayStayOpen()) file->Release();
      } catch (const Error& error) {
        failures[index] = error.what();
      }
    });
    for (size_t index = 0; index < contents.size(); ++index) {
      if (failures[index].empty() && found_.members[index].index != SIZE_MAX)
        FollowIndex(found_.members[index], contents[index]);
    }
    ReadModels(contents);
    size_t count = 0;
    for (const TensorFile& content : contents) count += content.tensors.size();
    values_.reserve(count);
    for (size_t index = 0; index < contents.size(); ++index) {
      if (failures[index].empty()) {
        AddFile(index, contents[index]);
      } else if (depth_ == Depth::kEverything && of_folder_) {
        saved_.unread.push_back({NameOf(found_.members[index].path), failures[index]});
      } else {
        gaps_.push_back(failures[index]);
      }
    }
    NoteOtherFiles();
    if (std::ranges::none_of(values_, [](const LooseValue& loose) { return loose.open != nullptr; })) {
      if (!gaps_.empty()) throw Error(gaps_.front());
      if (!saved_.unread.empty()) throw Error(saved_.unread.front().gap);
      Fail("{}: holds no readable tensor; save plain tensors or arrays of numbers", origin_.native());
    }
    Run run = MakeLooseRun(origin_, std::move(values_), std::move(saved_), of_folder_);
    run.gaps = std::move(gaps_);
    run.warnings = std::move(warnings_);
    return run;
  }

 private:
  std::string NameOf(const Path& file) const { return file.lexically_relative(found_.root); }

  // The weights of one folder are one model, and any other file is one by itself.
  void ReadModels(std::vector<TensorFile>& contents) {
    std::map<Path, std::vector<TensorFile*>> by_place;
    for (size_t index = 0; index < contents.size(); ++index) {
      const Member& member = found_.members[index];
      by_place[member.weights ? member.path.parent_path() : member.path].push_back(&contents[index]);
    }
    for (const auto& [place, files] : by_place) {
      SavedModel model = ReadModel(place, files);
      AddMessages(model.gaps, gaps_);
      AddMessages(model.warnings, warnings_);
      if (place == found_.root || by_place.size() == 1) saved_.metadata = std::move(model.metadata);
    }
  }

  void AddFile(size_t number, TensorFile& content) {
    const Member& member = found_.members[number];
    NoteSkipped(member.path, content);
    const std::string file = member.path.filename();
    for (NamedTensor& named : content.tensors) {
      const std::string name = member.prefix + (member.prefix.empty() || named.key.empty() ? "" : ".") + named.key;
      const bool ordered = content.keeps_order && content.tensors.size() > 1;
      LooseValue& loose = values_.emplace_back(
          LooseValue{.name = name.empty() ? "tensor" : name,
                     .text = std::move(named.text),
                     .storage = named.storage.empty() ? "" : Format("{} {}", number, named.storage),
                     .sort = named.sort,
                     .file = file,
                     .sequence = ordered ? static_cast<uint32_t>(number) : kNoIndex,
                     .optional = named.optional,
                     .quantized = named.quantized});
      if (!named.tensor) continue;
      loose.dtype_name = Name(named.tensor->dtype());
      loose.shape = named.tensor->shape();
      loose.open = [tensor = std::move(named.tensor)] { return tensor; };
    }
  }

  // Some loaders take every key of each shard in turn, and others only what the index names. So a weight that it omits
  // may go unloaded, and one that it places in another file is a stale copy only if that file comes later.
  void FollowIndex(const Member& member, TensorFile& content) {
    const TensorFolder::Index& index = found_.indices[member.index];
    std::set<std::string> held;
    for (const NamedTensor& named : content.tensors) held.insert(named.key);
    for (const SkippedItem& item : content.skipped) held.insert(item.key);
    std::vector<std::string> lacking;
    for (const auto& [key, file] : index.file_by_key) {
      if (file.native() == member.path.native() && !held.contains(key)) lacking.push_back(key);
    }
    if (!lacking.empty()) {
      gaps_.push_back(Format("{}: lacks {}, which {} places in it; copy or save the checkpoint again",
                             member.path.native(), Listed(lacking), index.path.filename().native()));
    }
    std::vector<std::string> omitted;
    for (const NamedTensor& named : content.tensors) {
      if (named.sort == Sort::kTensor && !index.file_by_key.contains(named.key)) omitted.push_back(named.key);
    }
    if (!omitted.empty()) {
      gaps_.push_back(Format("{}: holds {}, which {} omits, so a loader may miss it; save the checkpoint again",
                             member.path.native(), Listed(omitted), index.path.filename().native()));
    }
    std::vector<std::string> again;
    std::erase_if(content.tensors, [&](const NamedTensor& named) {
      const auto placed = index.file_by_key.find(named.key);
      if (placed == index.file_by_key.end() || placed->second == member.path) return false;
      if (placed->second < member.path) again.push_back(named.key);
      return true;
    });
    if (again.empty()) return;
    gaps_.push_back(
        Format("{}: holds {} again, which a loader may take in place of the one that {} names; save the "
               "checkpoint again",
               member.path.native(), Listed(again), index.path.filename().native()));
  }

  void NoteSkipped(const Path& file, const TensorFile& content) {
    AddMessages(content.notes, warnings_);
    std::vector<std::string> data;
    std::vector<std::string> others;
    for (const SkippedItem& item : content.skipped) {
      const bool counts = item.is_data || (depth_ == Depth::kEverything && !NamesNoResults(item.key));
      (counts ? data : others).push_back(Format("{} ({})", item.key, item.reason));
    }
    if (!others.empty()) warnings_.push_back(Format("{}: not read as tensors: {}", file.native(), Listed(others)));
    // If both sides hold it, no unpaired tensor would tell.
    if (!data.empty()) {
      gaps_.push_back(
          Format("{}: cannot read {}; save plain tensors or arrays of a common dtype", file.native(), Listed(data)));
    }
  }

  void NoteOtherFiles() {
    std::vector<std::string> names;
    for (const Path& file : found_.others) {
      if (!CouldHoldResults(file, found_.checkpoint)) continue;
      const std::string& name = names.emplace_back(NameOf(file));
      const std::string_view remedy =
          "could hold results, but is no .pt, .npy, .npz or safetensors file; save it as one, or leave it out "
          "with --ignore";
      saved_.unread.push_back({name, DescribeForeign(file).value_or(Format("{}: {}", file.native(), remedy))});
    }
    if (depth_ == Depth::kTensors && !names.empty())
      warnings_.push_back(Format("{}: not read as tensors: {}", origin_.native(), Listed(names)));
    if (found_.left_out.empty()) return;
    warnings_.push_back(Format("{}: is read as the checkpoint that a loader would take, so not {}; give those by name",
                               origin_.native(), Listed(found_.left_out)));
  }

  Path origin_;
  Depth depth_;
  bool of_folder_;
  TensorFolder found_;
  std::vector<std::string> gaps_;
  std::vector<std::string> warnings_;
  SavedTensors saved_;
  std::vector<LooseValue> values_;
};

class FileReader final : public Reader {
 public:
  FileReader() : Reader({}) {}

  std::optional<Source> Recognise(const Path& path) const override {
    Source source = OneRun(path, path);
    source.traits.may_be_node_outputs = path.extension() == ".npy";
    return source;
  }

  Run Read(const RunPlace& place, const ReadOptions&, WorkerPool& pool, Progress*) const override {
    return LooseReader(place.path, Depth::kEverything).Read(pool);
  }

  Contents ListContents(const RunPlace& place, WorkerPool&, Progress*) const override {
    TensorFile file = ReadTensorFile(place.path);
    const SavedModel model = ReadModel(place.path, std::array{&file});
    AddMessages(model.warnings, file.notes);
    Contents contents{.place = place,
                      .name = place.path.stem(),
                      .skipped = std::move(file.skipped),
                      .warnings = std::move(file.notes),
                      .failures = model.gaps};
    for (const NamedTensor& named : file.tensors) {
      contents.tensors.push_back(
          {.key = named.key,
           .dtype = named.stored_dtype.empty() ? std::string(Name(named.tensor->dtype())) : named.stored_dtype,
           .shape = named.tensor->shape(),
           .open = [tensor = named.tensor] { return tensor; }});
    }
    return contents;
  }
};

// Its files would pass for loose tensors, in an order and with roles that are not the run's.
std::string RefusalOfDumpedTensors(const Path& path) {
  std::error_code ignored;
  Path folder = std::filesystem::absolute(path, ignored).lexically_normal();
  if (!folder.has_filename()) folder = folder.parent_path();
  const Path parent = folder.parent_path();
  if (folder.filename() != "dump_tensor_data" || !(IsFile(parent / "dump.json") || IsFile(parent / "debug.json")))
    return "";
  return Format("{}: holds only a dump's tensors, without their order; give its parent, {}", path.native(),
                parent.native());
}

void RequireTensors(const Path& path) {
  for (const Path& entry : ListFolder(path)) {
    if (IsFile(entry / "dump.json") || IsFolder(entry / "step0")) {
      Fail("{}: is not a dump itself, but {} in it looks like one; give that path", path.native(), entry.native());
    }
  }
  if (const TensorFolder found = ListTensorFolder(path); found.members.empty() && found.gaps.empty()) {
    RefuseIfForeign(path);
    for (const Path& other : found.others) RefuseIfForeign(other);
    std::vector<std::string> names;
    for (const Path& other : found.others) names.push_back(other.filename());
    Fail("{}: holds no dump.json, no step or rank folder with one, and no tensor file{}", path.native(),
         names.empty() ? "; check the path"
                       : Format(", only {}; check the path, or save those as .pt, .npy or safetensors", Listed(names)));
  }
}

// It also reads a file that stands for several.
class FolderReader final : public Reader {
 public:
  FolderReader() : Reader({.may_be_node_outputs = true}) {}

  std::optional<Source> Recognise(const Path& path) const override {
    if (!IsFolder(path) && !StandsForSeveralFiles(path)) return std::nullopt;
    if (IsFolder(path)) RequireTensors(path);
    Source source = OneRun(path, path);
    source.refusal = RefusalOfDumpedTensors(path);
    return source;
  }

  Run Read(const RunPlace& place, const ReadOptions&, WorkerPool& pool, Progress*) const override {
    return LooseReader(place.path, Depth::kEverything).Read(pool);
  }

  std::vector<Path> ListFiles(const RunPlace& place) const override {
    TensorFolder found = ListTensorFolder(place.path);
    for (const Member& member : found.members)
      std::ranges::copy(member.set ? member.set->files : std::vector{member.path}, std::back_inserter(found.others));
    for (const TensorFolder::Index& index : found.indices) found.others.push_back(index.path);
    return std::move(found.others);
  }

  Contents ListContents(const RunPlace& place, WorkerPool& pool, Progress*) const override {
    Run run = LooseReader(place.path, Depth::kTensors).Read(pool);
    const std::shared_ptr<const SavedTensors> saved = run.saved;
    Contents contents = ContentsOf(place, std::move(run));
    for (size_t index = 0; index < contents.tensors.size(); ++index) {
      if (const QuantizedPtr& quantized = saved->entries[index].quantized)
        contents.tensors[index].dtype = quantized->format().name;
    }
    return contents;
  }
};

}  // namespace

std::shared_ptr<const Reader> TensorFileReader() { return std::make_shared<FileReader>(); }

std::shared_ptr<const Reader> TensorFolderReader() { return std::make_shared<FolderReader>(); }

}  // namespace opdiff
