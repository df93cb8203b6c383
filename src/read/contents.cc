#include "read/contents.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "formats/text/unicode.h"
#include "read/ascend/dump_set.h"
#include "read/ascend/view.h"
#include "read/loose_tensors.h"

namespace opdiff {
namespace {

Contents OfFile(const RunPlace& place) {
  TensorFile file = ReadTensorFile(place.path);
  Contents contents{.place = place, .skipped = std::move(file.skipped), .warnings = std::move(file.notes)};
  for (const NamedTensor& named : file.tensors) {
    contents.tensors.push_back(
        {.key = named.key,
         .dtype = named.stored_dtype.empty() ? std::string(Name(named.tensor->dtype())) : named.stored_dtype,
         .shape = named.tensor->shape(),
         .open = [tensor = named.tensor] { return tensor; }});
  }
  return contents;
}

Contents OfRun(const RunPlace& place, const Run& run) {
  Contents contents{.place = place, .warnings = run.warnings, .failures = run.gaps};
  for (const Operator& op : run.ops) {
    for (const Value& value : op.values) {
      if (!value.IsTensor()) continue;
      ListedTensor& listed = contents.tensors.emplace_back();
      listed.key = run.NameOf(value);
      listed.dtype = value.DTypeName();
      listed.shape = value.shape();
      for (size_t i = 0; i < kStatisticCount; ++i) listed.statistics[i] = value.statistics[i].Number();
      if (run.open && !value.file.empty()) listed.open = [&run, &value] { return run.open(value); };
    }
  }
  return contents;
}

// A tensor whose logical form cannot be told is given as it is stored, with a warning.
void AddDumped(const ascend::DumpTensor& tensor, std::string key, Contents& contents) {
  if (!tensor.problem.empty()) return contents.failures.push_back(tensor.problem);
  ascend::View view = ascend::LogicalView(tensor, {});
  if (tensor.is_slice) {
    contents.warnings.push_back(Format("{}: is given as it is stored, and is only the first slice", tensor.name));
  } else if (!view.problem.empty()) {
    contents.warnings.push_back(view.problem + " (it is given as it is stored)");
  } else if (view.tiled) {
    contents.warnings.push_back(Format("{}: is given in {} with its padding, as the header has no logical shape",
                                       tensor.name, LayoutName(tensor.layout)));
  }
  if (tensor.is_slice || !view.problem.empty()) view = ascend::StoredView(tensor);
  contents.tensors.push_back({.key = std::move(key),
                              .dtype = tensor.dtype_name,
                              .shape = view.shape,
                              .open = [view] { return view.Open(); },
                              .layout = LayoutName(tensor.layout),
                              .stored_shape = tensor.shape});
}

Contents OfDumps(const RunPlace& place, const ascend::DumpSet& dumps) {
  Contents contents{.place = place, .warnings = dumps.warnings(), .failures = dumps.losses()};
  for (const ascend::Record& record : dumps.records()) {
    if (!record.problem.empty()) contents.failures.push_back(record.problem);
    const std::string& name = record.name.empty() ? record.key : record.name;
    for (const ascend::Item& item : record.inputs)
      AddDumped(item.tensor, Format("{}.input.{}", name, item.index), contents);
    for (const ascend::Item& item : record.outputs)
      AddDumped(item.tensor, Format("{}.output.{}", name, item.index), contents);
  }
  return contents;
}

// A framework's dump is JSON too, and begins with its task.
bool LooksLikeGraphJson(const File& file) {
  const std::string head = JsonObjectHead(file);
  return (Contains(head, "\"graph\"") || Contains(head, "\"attr\"")) && !Contains(head, "\"task\"") &&
         !Contains(head, "\"dump_data_dir\"");
}

}  // namespace

Contents ReadContents(const Source& source, const RunPlace& place, WorkerPool& pool, Progress* progress) {
  if (source.kind == SourceKind::kTensorFile) return OfFile(place);
  Contents contents;
  if (source.IsAscend()) {
    const auto dumps = std::make_shared<ascend::DumpSet>(place, ascend::SliceKeys::kWithoutGraph, pool);
    contents = OfDumps(place, *dumps);
    contents.owner = dumps;
  } else {
    const auto run =
        std::make_shared<Run>(source.kind == SourceKind::kTensorFolder
                                  ? ReadLooseTensors(place.path, Depth::kTensors, pool)
                                  : ReadRun(source, place, {.call_sites = false, .parents = false}, pool, progress));
    contents = OfRun(place, *run);
    contents.owner = run;
  }
  return contents;
}

void VisitContents(const Source& source, WorkerPool& pool, const std::function<void(const Contents&)>& visit) {
  for (const RunPlace& place : source.runs) {
    Contents contents{.place = place};
    try {
      contents = ReadContents(source, place, pool);
    } catch (const Error& error) {
      if (source.runs.size() == 1) throw;
      contents.failures.emplace_back(error.what());
    }
    visit(contents);
  }
}

std::optional<ascend::CompiledModel> ReadIfCompiledModel(const Path& path) {
  if (!IsFile(path)) return std::nullopt;
  const File file(path);
  if (!ascend::LooksLikeOm(file) && (LooksLikeTensorFile(file) || !LooksLikeGraphJson(file))) return std::nullopt;
  return ascend::ReadCompiledModel(path);
}

}  // namespace opdiff
