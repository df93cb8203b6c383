#include "compare/judged_runs.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "compare/gaps.h"
#include "compare/result.h"
#include "compare/warnings.h"
#include "diagnose/findings.h"
#include "diagnose/records.h"
#include "judge/judge.h"
#include "run/sharding.h"
#include "shard/inspector.h"

namespace opdiff {
namespace {

bool WasCompared(State state) { return state <= State::kInherited; }

void CountValues(const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result) {
  size_t largest = SIZE_MAX;
  for (const OpPair& op : runs.pairing.ops) {
    bool compared = false;
    bool inherits = false;
    bool faulty = false;
    for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
      const size_t index = runs.pairing.IndexOf(pair);
      const State state = diagnosis.values[index].state;
      faulty = faulty || state == State::kFaulty;
      const Reason reason = diagnosis.values[index].reason;
      result.identical = result.identical && state != State::kRounding &&
                         (reason == Reason::kNone || reason == Reason::kByUser || reason == Reason::kUnwritten ||
                          (reason == Reason::kOtherForm && !pair.HasTensor()));
      if (!pair.HasTensor() || IsEdgeOnly(pair)) continue;
      compared = compared || WasCompared(state);
      inherits = inherits || state == State::kInherited;

      Counts& counts = result.counts;
      ++(WasCompared(state)             ? counts.compared
         : state == State::kIgnored     ? counts.ignored
         : state == State::kNotCompared ? counts.not_compared
         : state == State::kTargetOnly  ? counts.target_only
                                        : counts.golden_only);
      if (state != State::kRounding || (reason != Reason::kNone && reason != Reason::kReplayed &&
                                        reason != Reason::kPadding && reason != Reason::kTolerance))
        continue;
      const double error = DifferenceOf(runs.pairing, runs.measurements, index).error;
      if (error > result.largest_error && std::isfinite(error)) {
        result.largest_error = error;
        largest = index;
      }
    }
    result.operators += compared ? 1 : 0;
    result.inheriting += inherits && !faulty ? 1 : 0;
  }
  if (largest != SIZE_MAX) result.largest_error_tensor = runs.target.NameOf(*runs.pairing.values[largest].target);
}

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

std::string SkipReason(const MeasuredRuns& runs, size_t pair_index) {
  if (const auto* unreadable = runs.measurements.Get<Unreadable>(pair_index)) return unreadable->message;
  const ValuePair& pair = runs.pairing.values[pair_index];
  if (pair.other_layout) {
    return "its elements are in another order than the golden's, and its statistics are NaN or missing; compare runs "
           "that stay finite, or leave it out with --ignore";
  }
  if (runs.measurements.basis == Detail::kElements) {
    return Format(
        "the {} names no file for it; dump all inputs and outputs with task \"tensor\" (tensors=True in Python)",
        pair.target->file.empty() ? "target" : "golden");
  }
  if (pair.target->HasStatistics() && pair.golden->HasStatistics())
    return "both sides hold NaN, which hides all else from the statistics; dump with task \"tensor\" (tensors=True in "
           "Python)";
  return Format("the {} has no statistics for it; dump with task \"tensor\" (tensors=True in Python)",
                pair.target->HasStatistics() ? "golden" : "target");
}

void Tally(const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result) {
  ++result.runs;
  result.basis = std::min(result.basis, runs.measurements.basis);
  result.loose = result.loose && runs.target.saved_by_hand;
  if (!result.precision) result.precision = diagnosis.evidence.precision;
  result.quantized = result.quantized || diagnosis.evidence.quantization_noise > 0 ||
                     diagnosis.evidence.quantizing_graph || diagnosis.evidence.quantized_regions;
  result.counts.not_compared += diagnosis.evidence.hidden_values;
  for (const Run* run : {&runs.target, &runs.golden}) {
    AddMessages(run->gaps, result.gaps);
    AddMessages(run->warnings, result.warnings);
    if (run->sharding) AddLayout(run->sharding->layout, result.layouts);
  }

  CountValues(runs, diagnosis, result);
}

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
