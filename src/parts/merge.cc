#include "parts/merge.h"

#include "compare/conclusion.h"
#include "parts/agenda.h"
#include "report/report_files.h"

namespace opdiff {

Result MergeParts(std::span<const Path> paths, const std::optional<Path>& output, WorkerPool& pool, Progress* progress,
                  const std::vector<std::string>& gaps) {
  std::optional<ReportFiles> files;
  if (output) files.emplace(*output);
  const RollCall roll = CallRoll(paths, pool);
  const Agenda agenda = MakeAgenda(roll);
  const Job& job = roll.parts[0]->head().job;
  const Settings settings{
      .include = job.include, .ignore = job.ignore, .tolerances = job.tolerances, .explain = job.explain};
  Conclusion conclusion(job.invocation.target, settings, agenda.all_ranks);
  conclusion.Add(RecordOfMessages(gaps));
  conclusion.Add(RecordOfMessages(roll.gaps));
  conclusion.Add(RecordOfMessages(agenda.gaps, agenda.warnings));
  if (progress != nullptr) progress->runs_total = agenda.turns.size();
  for (const Agenda::Turn& turn : agenda.turns) {
    UnitRecord record = turn.part->ReadUnit(files && turn.counts ? &*files : nullptr);
    if (turn.counts) conclusion.Add(std::move(record));
    if (progress != nullptr) ++progress->runs_done;
  }
  Result result = std::move(conclusion).Finish();
  if (files) files->Commit(result, job.invocation);
  return result;
}

}  // namespace opdiff
