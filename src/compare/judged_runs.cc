#include "compare/judged_runs.h"

#include <algorithm>

#include "compare/explain.h"
#include "compare/gaps.h"
#include "compare/loose_gaps.h"
#include "compare/tally.h"
#include "compare/warnings.h"
#include "diagnose/findings.h"
#include "judge/judge.h"
#include "shard/inspector.h"

namespace opdiff {

JudgedRuns::JudgedRuns(const MeasuredRuns& runs, const Settings& settings, WorkerPool& pool, const Inspector* inspector)
    : runs_(runs),
      settings_(settings),
      pool_(pool),
      of_ranks_(shard::InspectRanks(runs)),
      inspector_(of_ranks_ ? of_ranks_.get() : inspector),
      selection_(settings, runs) {
  diagnosis_.evidence = GatherEvidence(runs, settings, selection_, inspector_, pool);
}

const Judgement& JudgedRuns::Judge(History& history) {
  return static_cast<Judgement&>(diagnosis_) = JudgeRuns(runs_, diagnosis_.evidence, selection_, history);
}

UnitRecord JudgedRuns::MakeRecord() {
  UnitRecord record{.run = runs_.id, .matched = selection_.matched_patterns()};
  Result& share = record.share;
  const bool same_model = SameModel(runs_, diagnosis_);
  diagnosis_.findings = MakeFindings(runs_, diagnosis_.evidence, selection_, diagnosis_.faults, inspector_, pool_);
  if (same_model) share.findings = diagnosis_.findings;
  // Each walks over all values, and they need nothing of each other.
  pool_.ForEach(2, [&](size_t walk) {
    if (walk == 0 && same_model) record.trace = TraceRank(runs_, diagnosis_);
    if (walk == 1 && same_model) NoteWarnings(runs_, diagnosis_, settings_, record);
    if (walk == 1) Tally(runs_, diagnosis_, share);
    if (walk == 1) NoteGaps(runs_, diagnosis_, same_model, share);
  });
  NoteUnreadFiles(runs_, settings_, share, record.matched);
  if (record.trace) diagnosis_.open = OpenPairs(*record.trace);
  for (const std::string& pattern : settings_.explain) {
    if (Explain(pattern, runs_, diagnosis_, share)) record.matched.push_back(pattern);
  }
  return record;
}

}  // namespace opdiff
