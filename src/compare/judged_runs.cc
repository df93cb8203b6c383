#include "compare/judged_runs.h"

#include <algorithm>
#include <bit>

#include "compare/classes.h"
#include "compare/doubts.h"
#include "compare/explain.h"
#include "compare/gaps.h"
#include "compare/lone_calls.h"
#include "compare/loose_gaps.h"
#include "compare/tally.h"
#include "diagnose/pattern/describe.h"
#include "judge/judge.h"
#include "shard/findings.h"
#include "shard/strays.h"

namespace opdiff {
namespace {

bool Same(const Assessment& a, const Assessment& b) {
  return a.state == b.state && a.reason == b.reason &&
         std::bit_cast<uint64_t>(a.expected_error) == std::bit_cast<uint64_t>(b.expected_error);
}

}  // namespace

JudgedRuns::JudgedRuns(const MeasuredRuns& runs, const Settings& settings, WorkerPool& pool,
                       const Inspection* inspection)
    : runs_(runs),
      settings_(settings),
      pool_(pool),
      inspection_(inspection),
      selection_(settings, runs),
      diagnosis_{.evidence = GatherEvidence(runs, settings, selection_, pool)} {
  if (inspection != nullptr) inspection->AddTo(diagnosis_.evidence);
  shard::DropReplays(runs, diagnosis_.evidence);
}

// The marked history excuses all that any history can, in a way that nothing else does, so it shows wherever blame
// looks at it.
bool JudgedRuns::NeedsHistory() const {
  const std::vector<size_t> strays = shard::StrayWeights(runs_);
  History none;
  History marked{.step = runs_.id.step.value_or(0) - 1,
                 .baseline = 1e30,
                 .taint = Assessment{.state = State::kInherited, .reason = Reason::kUnwritten}};
  return !std::ranges::equal(JudgeRuns(runs_, diagnosis_.evidence, selection_, none, strays).values,
                             JudgeRuns(runs_, diagnosis_.evidence, selection_, marked, strays).values, Same);
}

void JudgedRuns::Skim(History& history) {
  diagnosis_ = JudgeRuns(runs_, std::move(diagnosis_.evidence), selection_, history, shard::StrayWeights(runs_));
}

UnitRecord JudgedRuns::Judge(History& history, const Completer& complete) {
  Skim(history);
  UnitRecord record{.run = runs_.id, .matched = selection_.matched_patterns()};
  Result& share = record.share;
  const bool same_model = SameModel(runs_, diagnosis_);
  if (same_model) {
    DescribePatterns(runs_, diagnosis_, pool_);
    NoteOtherClasses(runs_, diagnosis_);
    NoteLoneCalls(runs_, diagnosis_);
    shard::PlaceFindings(runs_, diagnosis_, pool_);
    if (complete) complete(diagnosis_);
    share.findings = diagnosis_.findings;
  }
  // Each walks over all values, and they need nothing of each other.
  pool_.ForEach(2, [&](size_t walk) {
    if (walk == 0 && same_model) record.trace = TraceRank(runs_, diagnosis_);
    if (walk == 1 && same_model) share.warnings = Doubts(runs_, diagnosis_, settings_);
    if (walk == 1) Tally(runs_, diagnosis_, share);
    if (walk == 1) NoteGaps(runs_, diagnosis_, same_model, share);
  });
  NoteUnreadFiles(runs_, settings_, share, record.matched);
  if (inspection_ != nullptr) {
    share.counts.not_compared += inspection_->HiddenValues();
    share.quantized = share.quantized || inspection_->quantized();
  }
  for (const std::string& pattern : settings_.explain) {
    if (Explain(pattern, runs_, diagnosis_, share)) record.matched.push_back(pattern);
  }
  return record;
}

}  // namespace opdiff
