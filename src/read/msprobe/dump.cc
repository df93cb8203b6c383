#include "read/msprobe/dump.h"

#include <algorithm>
#include <span>
#include <vector>

#include "base/format.h"
#include "base/text.h"
#include "formats/tensors/tensor_file.h"
#include "formats/text/json_members.h"
#include "formats/text/unicode.h"
#include "read/msprobe/context.h"
#include "read/msprobe/entry.h"

namespace opdiff {
namespace {

constexpr std::string_view kData = "data";

struct Parsed {
  DumpJson json;
  size_t members = 0;
  bool ends_with_data = false;
};

Parsed Parse(const ByteSource& source, Progress* progress) {
  Parsed parsed;
  DumpJson& json = parsed.json;
  json.run.origin = source.name();
  const auto read_member = [&](const JsonNode& member) {
    if (member.key == "task") json.task = member.leaf.text;
    // Every recorder writes "task" before "data".
    if (member.key == "task" && json.has_data) {
      json.run.warnings.push_back(
          Format("{}: its keys were reordered, so the order of execution may be lost and the wrong operator blamed; "
                 "use the file as it was dumped",
                 source.name()));
    }
    if (member.key == "level") json.run.saved_by_hand = member.leaf.text == "debug";
    ++parsed.members;
    parsed.ends_with_data = member.key == kData;
    json.has_data = json.has_data || parsed.ends_with_data;
  };
  EntryReader entries(json.run);
  const auto read_entry = [&](const JsonNode& entry) { entries.Add(entry.key, entry); };
  json.fault = ReadJsonMembers(source, {read_member, kData, read_entry}, progress);
  json.saw_checksum = entries.saw_checksum();
  json.saw_file = entries.saw_file();
  return parsed;
}

// Nothing if the file cannot be cut, or has a fault before its end: only a parse from its start tells where that is.
std::optional<DumpJson> ParseInPieces(const ByteSource& source, WorkerPool& pool, Progress* progress) {
  const std::vector<std::unique_ptr<ByteSource>> sources = CutJson(source, kData);
  if (sources.empty()) return std::nullopt;
  if (progress != nullptr) {
    for (const auto& piece : sources) progress->bytes_known += piece->size_bytes();
  }
  std::vector<Parsed> pieces(sources.size());
  pool.ForEachReading(pieces.size(), [&](size_t index) { pieces[index] = Parse(*sources[index], progress); });
  std::optional<JsonFault> cut_short;
  if (std::optional<JsonFault>& fault = pieces.back().json.fault; fault && fault->truncated) {
    const uint64_t at = source.size_bytes() - (sources.back()->size_bytes() - fault->offset_bytes);
    cut_short = {true, at, Format("truncated at byte {}", at)};
    fault.reset();
  }
  size_t operators = 0;
  for (const Parsed& piece : pieces) {
    if (piece.json.fault || !piece.ends_with_data || (&piece != pieces.data() && piece.members > 1))
      return std::nullopt;
    operators += piece.json.run.ops.size();
  }
  DumpJson json = std::move(pieces[0].json);
  json.fault = std::move(cut_short);
  json.run.ops.reserve(operators);
  for (Parsed& piece : std::span(pieces).subspan(1)) {
    json.run.Append(std::move(piece.json.run));
    json.saw_checksum = json.saw_checksum || piece.json.saw_checksum;
    json.saw_file = json.saw_file || piece.json.saw_file;
  }
  return json;
}

constexpr std::string_view kTensorFolder = "dump_tensor_data";

// Looks beside `file` and then, if that is a link, beside what it points to.
std::optional<Path> FindBeside(const Path& file, std::string_view name) {
  std::error_code ignored;
  for (const Path& place : {file, std::filesystem::canonical(file, ignored)}) {
    Path beside = place.parent_path() / name;
    if (!place.empty() && std::filesystem::exists(beside, ignored)) return beside;
  }
  return std::nullopt;
}

TensorPtr OpenDumpedTensor(const std::string& folder, const Value& value) {
  if (!StaysInFolder(value.file)) {
    Fail("{}: the data_name {} leads out of this folder; dump again", folder, Printable(value.file));
  }
  const auto file = std::make_shared<File>(std::string(folder).append(1, '/').append(value.file));
  file->CacheIfSmall();
  TensorFile content = ReadTensorFile(file);
  if (content.tensors.size() != 1) {
    Fail("{}: holds {} tensors where one belongs; copy the dump again", file->name(), content.tensors.size());
  }
  TensorPtr tensor = std::move(content.tensors[0].tensor);
  if (!SameSqueezed(tensor->shape(), value.shape())) {
    Fail("{}: has shape {}, but the dump records {}; files of two runs may be mixed, so dump into an empty folder",
         file->name(), ShapeText(tensor->shape()), ShapeText(value.shape()));
  }
  return tensor;
}

void AttachTensors(const Path& file, Run& run) {
  const std::optional<Path> folder = FindBeside(file, kTensorFolder);
  if (!folder) {
    run.gaps.push_back(
        Format("{}: has no dump_tensor_data folder beside it, so only statistics are compared; copy "
               "that folder too",
               run.origin));
    return;
  }
  run.detail = Detail::kElements;
  run.open = [path = folder->native()](const Value& value) { return OpenDumpedTensor(path, value); };
}

bool LooksLikeFrameworkDump(const Path& file) {
  try {
    const std::string head = JsonObjectHead(File(file));
    return Contains(head, "\"dump_data_dir\"") ||
           (Contains(head, "\"task\"") && Contains(head, "\"level\"") && Contains(head, "\"data\""));
  } catch (const Error&) {
    return false;
  }
}

class DumpReader final : public Reader {
 public:
  DumpReader() : Reader({.naming = Naming::kCalls, .in_rank_folders = true, .index_name = "dump.json"}) {}

  std::optional<Source> Recognise(const Path& path) const override {
    if (!IsFile(path)) return FindIndexedRun(path, {"dump.json", "debug.json"}, LooksLikeFrameworkDump);
    const File file(path);
    const bool json = Lowercase(path.extension().native()) == ".json" || !JsonObjectHead(file).empty();
    return json && !LooksLikeTensorFile(file) ? std::optional(OneRun(path, path)) : std::nullopt;
  }

  Run Read(const RunPlace& place, const ReadOptions& options, WorkerPool& pool, Progress* progress) const override {
    return ReadFrameworkDump(place.path, options, pool, progress);
  }

  std::vector<Path> ListFiles(const RunPlace& place) const override {
    std::vector<Path> files = {place.path.parent_path() / "stack.json", place.path.parent_path() / "construct.json"};
    if (const auto folder = FindBeside(place.path, kTensorFolder))
      std::ranges::move(ListFolder(*folder), std::back_inserter(files));
    return files;
  }

  bool Owns(std::string_view name) const override { return name == "stack.json" || name == kTensorFolder; }
};

}  // namespace

DumpJson ReadDumpJson(const ByteSource& source, WorkerPool& pool, Progress* progress) {
  if (std::optional<DumpJson> json = ParseInPieces(source, pool, progress)) return std::move(*json);
  if (progress != nullptr) progress->bytes_known += source.size_bytes();
  return Parse(source, progress).json;
}

std::shared_ptr<const Reader> MsprobeReader() { return std::make_shared<DumpReader>(); }

Run ReadFrameworkDump(const Path& file, const ReadOptions& options, WorkerPool& pool, Progress* progress) {
  DumpJson json = ReadDumpJson(File(file), pool, progress);
  Run run = std::move(json.run);
  const std::optional<JsonFault>& fault = json.fault;
  if (fault && run.ops.empty()) Fail("{}: {}, before any whole record; copy or dump it again", run.origin, fault->what);
  if (!json.has_data) Fail("{}: has no \"data\" object, so it is not a dump; give dump.json or its folder", run.origin);
  if (json.task == "structure") {
    Fail(R"({}: was dumped with task "structure", which records no values; dump with "statistics" or "tensor")",
         run.origin);
  }
  if (run.ops.empty()) {
    Fail("{}: its \"data\" is empty, so no operator was recorded; check the dump's step, rank and scope settings",
         run.origin);
  }
  if (fault) {
    run.gaps.push_back(Format("{}: {}; read the {} before that, up to {}; copy or dump it again", run.origin,
                              fault->what, Counted(run.ops.size(), "whole record"), run.ops.back().name));
  }
  NoteDamagedEntries(run);

  run.detail = json.saw_checksum ? Detail::kChecksums : Detail::kStatistics;
  if (json.task == "tensor" || (json.task.empty() && json.saw_file)) AttachTensors(file, run);
  if (const auto stacks = FindBeside(file, "stack.json"); stacks && options.call_sites) ReadCallSites(*stacks, run);
  if (const auto parents = FindBeside(file, "construct.json"); parents && options.parents) ReadParents(*parents, run);
  return run;
}

}  // namespace opdiff
