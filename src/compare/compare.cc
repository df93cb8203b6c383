#include "compare/compare.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "compare/doubts.h"
#include "compare/explain.h"
#include "compare/right_matmul.h"
#include "compare/tally.h"
#include "diagnose/blame/blame.h"
#include "diagnose/merge.h"
#include "diagnose/pattern/describe.h"
#include "match/hints.h"

namespace opdiff {
namespace {

class Comparison {
 public:
  Comparison(const CompareOptions& options, const Plan& plan)
      : options_(options), settings_(options.settings), result_{.gaps = plan.gaps, .warnings = plan.warnings} {}

  void AddGap(const std::string& gap) { AddMessages({gap}, result_.gaps); }
  void AddWarnings(const std::vector<std::string>& warnings) { AddMessages(warnings, result_.warnings); }

  Diagnosis Add(const MeasuredRuns& runs, WorkerPool& pool) {
    const Selection selection(settings_, runs);
    matched_.insert(selection.matched_patterns().begin(), selection.matched_patterns().end());
    Diagnosis diagnosis =
        Blame(runs, GatherEvidence(runs, settings_, selection, pool), selection, histories_[runs.id.rank]);
    if (SameModel(runs, diagnosis)) {
      DescribePatterns(runs, diagnosis, pool);
      result_.findings.insert(result_.findings.end(), diagnosis.findings.begin(), diagnosis.findings.end());
      AddMessages(Doubts(runs, diagnosis, settings_), result_.warnings);
    }
    Tally(runs, diagnosis, result_);
    for (const std::string& pattern : settings_.explain) {
      if (Explain(pattern, runs, diagnosis, result_)) matched_.insert(pattern);
    }
    return diagnosis;
  }

  Result Finish() && {
    if (result_.counts.compared == 0 && result_.gaps.empty()) {
      AddGap(Format("{}: has no tensor that could be compared; check {}", options_.target.native(),
                    result_.counts.ignored > 0 ? "--include and --ignore" : "the dump's scope"));
    }
    if (result_.runs > 0) NoteIdleSettings();
    result_.findings = MergeFindings(std::move(result_.findings));
    result_.verdict = !result_.findings.empty() ? Verdict::kDifferent
                      : !result_.gaps.empty()   ? Verdict::kIncomplete
                      : result_.identical       ? Verdict::kIdentical
                                                : Verdict::kRounding;
    return std::move(result_);
  }

 private:
  void NoteUnmatched(std::string_view setting, const std::string& pattern) {
    if (pattern.empty() || matched_.contains(pattern)) return;
    result_.warnings.push_back(
        Format("{} '{}' matches no operator; a pattern spells whole parts of a name, such as mlp or "
               "layers.3, with * for any text, and opdiff show lists the names",
               setting, pattern));
  }

  void NoteIdleSettings() {
    for (const std::string& pattern : settings_.include) NoteUnmatched("--include", pattern);
    for (const std::string& pattern : settings_.ignore) NoteUnmatched("--ignore", pattern);
    for (const std::string& pattern : settings_.explain) NoteUnmatched("--explain", pattern);
    for (const Tolerance& tolerance : settings_.tolerances) {
      NoteUnmatched("the tolerance for", tolerance.pattern);
      result_.by_tolerance = result_.by_tolerance || tolerance.pattern.empty();
      const bool needs_elements = tolerance.cosine || tolerance.rtol || tolerance.atol ||
                                  (tolerance.exact && result_.basis == Detail::kStatistics);
      if (needs_elements && result_.basis != Detail::kElements &&
          !(result_.identical && result_.basis == Detail::kChecksums)) {
        AddGap(Format("{}: statistics cannot show that every element meets the tolerance; dump with task \"tensor\"",
                      options_.target.native()));
      }
    }
  }

  const CompareOptions& options_;
  const Settings& settings_;
  Result result_;
  std::map<std::optional<int64_t>, History> histories_;  // By rank.
  std::set<std::string> matched_;
};

}  // namespace

Result Compare(const CompareOptions& options, WorkerPool& pool, const RunsObserver& observer, Progress* progress) {
  const Plan plan = MakePlan(options.target, options.golden, options.runs);
  Mappings mappings = ReadMappings(options.mappings);
  RightMatmul matmul(options.right_matmul);
  const Stages stages{
      .read_golden = {.call_sites = mappings.layer.has_value()},
      .prepare = [&](Run& target, Run& golden) { matmul.Apply(target, golden); },
      .pair = [&](const Run& target, const Run& golden) { return AlignWithHints(target, golden, mappings); },
      .measure = {.skip_masks = true},
      .graphs = options.graphs};
  Comparison comparison(options, plan);
  if (progress != nullptr) progress->runs_total = plan.pairs.size();
  for (const PlacePair& places : plan.pairs) {
    std::optional<MeasuredRuns> runs;
    try {
      runs = MeasureRuns(plan, places, stages, pool, progress);
    } catch (const Error& error) {
      comparison.AddGap(error.what());
    }
    if (runs) {
      const Diagnosis diagnosis = comparison.Add(*runs, pool);
      if (observer) observer(*runs, diagnosis);
    }
    if (progress != nullptr) ++progress->runs_done;
  }
  comparison.AddWarnings(mappings.AllWarnings());
  comparison.AddWarnings(matmul.Warnings());
  return std::move(comparison).Finish();
}

}  // namespace opdiff
