#include "compat/compare_dumps.h"

#include <ctime>

#include "base/fail.h"
#include "base/output_file.h"
#include "compare/tally.h"
#include "match/by_name.h"

namespace opdiff::msprobe {
namespace {

std::string Timestamp(std::time_t time) {
  std::tm local{};
  localtime_r(&time, &local);
  char text[32];
  return {text, std::strftime(text, sizeof(text), "%Y%m%d%H%M%S", &local)};
}

Path TablePath(const CompareFlags& flags, const Plan& plan, const RunPlace& place, bool debug, std::time_t time) {
  const bool several_steps = plan.pairs.front().target.id.step != plan.pairs.back().target.id.step;
  const Path folder = several_steps ? flags.output / Format("step{}", place.id.step.value_or(0)) : flags.output;
  std::string name = debug ? "debug_compare_result_" : "compare_result_";
  const std::string rank_folder = place.path.parent_path().filename();
  if (IsFolder(flags.target) && (rank_folder.starts_with("rank") || rank_folder.starts_with("proc"))) {
    name += rank_folder + "_";
  }
  // Two comparisons can start within a second, and the later must not replace the earlier's table.
  while (IsFile(folder / (name + Timestamp(time) + ".csv"))) ++time;
  return folder / (name + Timestamp(time) + ".csv");
}

void RequireDump(const Source& source) {
  if (source.kind == SourceKind::kFrameworkDump) return;
  Fail("{}: is not a dump with a dump.json or debug.json; to compare tensor files, run: opdiff TARGET GOLDEN",
       source.path.native());
}

}  // namespace

CompareOutcome CompareDumps(const CompareFlags& flags, WorkerPool& pool, Progress* progress) {
  CheckOutputFolder(flags.output);
  const Plan plan = MakePlan(flags.target, flags.golden);
  RequireDump(plan.target);
  RequireDump(plan.golden);
  const Stages stages{
      .read_target = {.parents = false}, .read_golden = {.call_sites = false, .parents = false}, .pair = PairByName};
  const std::time_t start = std::time(nullptr);
  CompareOutcome outcome{.warnings = plan.warnings, .failures = plan.gaps};
  if (progress != nullptr) progress->runs_total = plan.pairs.size();
  for (const PlacePair& places : plan.pairs) {
    try {
      const MeasuredRuns runs = MeasureRuns(plan, places, stages, pool, progress);
      for (const Run* run : {&runs.target, &runs.golden}) {
        AddMessages(run->warnings, outcome.warnings);
        AddMessages(run->gaps, outcome.failures);
      }
      const Path path = TablePath(flags, plan, places.target, runs.target.saved_by_hand, start);
      const TableCounts counts = outcome.tables.emplace_back(WrittenTable{path, WriteTable(runs, path, pool)}).counts;
      if (counts.paired == 0) {
        outcome.failures.push_back(NothingPairs(runs.target, runs.golden));
      } else if (counts.compared == 0 && counts.tensors > 0) {
        outcome.failures.push_back(Format("{}: nothing was compared; the Err_message column of {} gives the reasons",
                                          runs.target.origin, path.native()));
      }
    } catch (const Error& error) {
      AddMessages({error.what()}, outcome.failures);
    }
    if (progress != nullptr) ++progress->runs_done;
  }
  return outcome;
}

}  // namespace opdiff::msprobe
