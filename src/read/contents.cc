#include "read/contents.h"

#include "opdiff/error.h"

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
      listed.dtype = value.dtype() ? Name(*value.dtype()) : value.signature->dtype_name;
      listed.shape = value.shape();
      for (size_t i = 0; i < kStatisticCount; ++i) listed.statistics[i] = value.statistics[i].Number();
      if (run.open && !value.file.empty()) listed.open = [&run, &value] { return run.open(value); };
    }
  }
  return contents;
}

}  // namespace

void VisitContents(const Source& source, WorkerPool& pool, const std::function<void(const Contents&)>& visit) {
  if (source.kind == SourceKind::kTensorFile) return visit(OfFile(source.runs.front()));
  for (const RunPlace& place : source.runs) {
    Run run;
    try {
      run = ReadRun(source, place, {.call_sites = false, .parents = false}, pool);
    } catch (const Error& error) {
      if (source.runs.size() == 1) throw;
      run.gaps.emplace_back(error.what());
    }
    visit(OfRun(place, run));
  }
}

}  // namespace opdiff
