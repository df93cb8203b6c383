#include "compare/compare.h"

#include "base/fail.h"
#include "compare/tally.h"
#include "diagnose/blame.h"
#include "match/by_name.h"

namespace opdiff {
namespace {

Verdict Decide(const Result& result) {
  if (!result.findings.empty()) return Verdict::kDifferent;
  if (!result.gaps.empty()) return Verdict::kIncomplete;
  return result.identical ? Verdict::kIdentical : Verdict::kRounding;
}

}  // namespace

Result Compare(const CompareOptions& options, WorkerPool& pool, const RunsObserver& observer, Progress* progress) {
  const Plan plan = MakePlan(options.target, options.golden);
  const Stages stages{.read_golden = {.call_sites = false}, .pair = PairByName, .measure = {.skip_masks = true}};
  Result result{.gaps = plan.gaps, .warnings = plan.warnings};
  if (progress != nullptr) progress->runs_total = plan.pairs.size();
  for (const PlacePair& places : plan.pairs) {
    std::optional<MeasuredRuns> runs;
    try {
      runs = MeasureRuns(plan, places, stages, pool, progress);
    } catch (const Error& error) {
      result.gaps.emplace_back(error.what());
    }
    if (runs) {
      Diagnosis diagnosis = Blame(runs->target, runs->golden, runs->pairing, runs->measurements);
      for (Finding& finding : diagnosis.findings) finding.run = runs->id;
      result.findings.insert(result.findings.end(), diagnosis.findings.begin(), diagnosis.findings.end());
      Tally(*runs, diagnosis, result);
      if (observer) observer(*runs, diagnosis);
    }
    if (progress != nullptr) ++progress->runs_done;
  }
  if (result.counts.compared == 0 && result.gaps.empty()) {
    result.gaps.push_back(
        Format("{}: has no tensor that could be compared; check the dump's scope", options.target.native()));
  }
  result.verdict = Decide(result);
  return result;
}

}  // namespace opdiff
