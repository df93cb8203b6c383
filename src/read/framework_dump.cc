#include "read/framework_dump.h"

#include "base/fail.h"
#include "base/file_name.h"
#include "base/text.h"
#include "formats/tensors/tensor_file.h"
#include "formats/text/unicode.h"
#include "read/dump_context.h"
#include "read/dump_entry.h"
#include "read/dump_json.h"

namespace opdiff {
namespace {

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
  const std::optional<Path> folder = FindTensorFolder(file);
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

}  // namespace

std::optional<Path> FindTensorFolder(const Path& file) { return FindBeside(file, "dump_tensor_data"); }

bool LooksLikeFrameworkDump(const Path& file) {
  try {
    const std::string head = JsonObjectHead(File(file));
    return Contains(head, "\"dump_data_dir\"") ||
           (Contains(head, "\"task\"") && Contains(head, "\"level\"") && Contains(head, "\"data\""));
  } catch (const Error&) {
    return false;
  }
}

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
