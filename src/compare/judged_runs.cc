#include "compare/judged_runs.h"

#include <algorithm>

#include "compare/gaps.h"
#include "compare/result.h"
#include "compare/tally.h"
#include "compare/warnings.h"
#include "diagnose/findings.h"
#include "diagnose/records.h"
#include "judge/judge.h"
#include "run/sharding.h"
#include "shard/inspector.h"

namespace opdiff {
namespace {

std::string LayoutOf(const MeasuredRuns& runs, const ValuePair& pair) {
  const std::string own = pair.target != nullptr ? PlacementText(runs.target, *pair.target) : "";
  return own.empty() && pair.golden != nullptr ? PlacementText(runs.golden, *pair.golden) : own;
}

Explained ExplainOne(const MeasuredRuns& runs, const Diagnosis& diagnosis, const OpPair& op) {
  Explained explained{
      .run = runs.id, .op = std::string(op.Either().name), .in_target = op.target != nullptr, .pairing = op.reason};
  if (op.Paired()) explained.golden_ops = GoldenNames(runs, op);
  for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
    const size_t index = runs.pairing.IndexOf(pair);
    const Assessment& assessment = diagnosis.values[index];
    const bool is_eager_detail = pair.target == nullptr && op.reason >= PairReason::kFused;
    if (is_eager_detail || IsEdgeOnly(pair) ||
        (!pair.HasTensor() && (assessment.state == State::kIdentical || !pair.Paired())))
      continue;
    const Difference difference = DifferenceOf(runs.pairing, runs.measurements, index);
    const Replay* replay = diagnosis.evidence.ReplayOf(index);
    explained.lines.push_back(
        {.label = Label(op.Either(), pair.Either()),
         .assessment = assessment,
         .error = difference.error > 0 ? difference.error : kUnknown,
         .replay = replay != nullptr ? std::optional(*replay) : std::nullopt,
         .skip_reason = assessment.state == State::kNotCompared ? SkipReason(runs, index) : "",
         .layout = LayoutOf(runs, pair),
         .edge = assessment.edge == kNoIndex ? "" : runs.target.NameOf(*runs.pairing.values[assessment.edge].target)});
  }
  return explained;
}

// Adds to the result the reasoning on each operator that the pattern names. Returns whether there was one.
bool Explain(const std::string& pattern, const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result) {
  bool matched = false;
  for (const OpPair& op : runs.pairing.ops) {
    // A tensor's name, as tensors.csv gives it, stands for its operator.
    const std::string_view name = op.Either().name;
    if (!Matches(pattern, name) && !(pattern.starts_with(name) && pattern[name.size()] == '.')) continue;
    matched = true;
    if (result.explained.size() < Result::kExplainedKept) {
      result.explained.push_back(ExplainOne(runs, diagnosis, op));
    } else {
      ++result.unexplained;
    }
  }
  return matched;
}

}  // namespace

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
