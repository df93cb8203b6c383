#include "compare/compare.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "compare/doubts.h"
#include "compare/explain.h"
#include "compare/om_models.h"
#include "compare/right_matmul.h"
#include "compare/tally.h"
#include "diagnose/blame/blame.h"
#include "diagnose/merge.h"
#include "diagnose/pattern/describe.h"
#include "match/hints.h"
#include "models/onnx/pair.h"

namespace opdiff {
namespace {

class Comparison {
 public:
  Comparison(const CompareOptions& options, WorkerPool& pool, const RunsObserver& observer)
      : options_(options), settings_(options.settings), pool_(pool), observer_(observer) {}

  void AddGap(const std::string& gap) { AddMessages({gap}, result_.gaps); }
  void AddWarnings(const std::vector<std::string>& warnings) { AddMessages(warnings, result_.warnings); }

  // The last two are for runs of ONNX models, which can be asked more than a dump can.
  void Add(const MeasuredRuns& runs, const Inspection* inspection = nullptr, const Completer& complete = {}) {
    const Selection selection(settings_, runs);
    matched_.insert(selection.matched_patterns().begin(), selection.matched_patterns().end());
    Evidence evidence = GatherEvidence(runs, settings_, selection, pool_);
    if (inspection != nullptr) inspection->AddTo(evidence);
    Diagnosis diagnosis = Blame(runs, std::move(evidence), selection, histories_[runs.id.rank]);
    if (SameModel(runs, diagnosis)) {
      DescribePatterns(runs, diagnosis, pool_);
      if (complete) complete(diagnosis);
      for (const Finding& finding : diagnosis.findings) AddFinding(finding);
      AddMessages(Doubts(runs, diagnosis, settings_), result_.warnings);
    }
    Tally(runs, diagnosis, result_);
    if (inspection != nullptr) {
      result_.counts.not_compared += inspection->HiddenValues();
      result_.quantized = result_.quantized || inspection->quantized();
    }
    for (const std::string& pattern : settings_.explain) {
      if (Explain(pattern, runs, diagnosis, result_)) matched_.insert(pattern);
    }
    if (observer_) observer_(runs, diagnosis);
  }

  void AddModels(const ModelQuality& quality, const std::vector<std::string>& gaps,
                 const std::vector<std::string>& warnings) {
    result_.models = quality;
    AddMessages(gaps, result_.gaps);
    AddWarnings(warnings);
    for (const OutputQuality& output : quality.outputs) result_.identical = result_.identical && output.error == 0;
    if (!result_.findings.empty()) return;
    if (!options_.models.extract.empty())
      result_.models.notes.emplace_back("There is no culprit, so --extract saved nothing.");
    if (const std::vector<std::string> poor = quality.PoorOutputs(); !poor.empty() && result_.gaps.empty()) {
      AddWarnings(
          {Format("no node is at fault, but the error of {} is so large that the model may be of no use; try it on "
                  "real inputs, and keep the costliest layers in a wider type",
                  Listed(poor))});
    }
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
  // A node that fails on several samples has one fault.
  void AddFinding(const Finding& finding) {
    if (finding.run.inputs.empty()) return result_.findings.push_back(finding);
    const auto first = std::ranges::find_if(result_.findings, [&](const Finding& known) {
      return known.run.inputs != finding.run.inputs && known.op == finding.op;
    });
    if (first == result_.findings.end()) return result_.findings.push_back(finding);
    first->places.push_back({finding.run, finding.op, finding.tensor});
  }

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
  WorkerPool& pool_;
  const RunsObserver& observer_;
  Result result_;
  std::map<std::optional<int64_t>, History> histories_;  // By rank.
  std::set<std::string> matched_;
};

void RefuseIdleOnnxOptions(const CompareOptions& options) {
  const MappingPaths& mappings = options.mappings;
  const std::pair<std::string_view, bool> flags[] = {
      {"--output-size", !options.models.output_size.empty()},
      {"--device", options.models.device.has_value()},
      {"--graph", !options.graphs.target.empty()},
      {"--quant-graph", !options.graphs.quantization.empty()},
      {"--golden-graph", !options.graphs.golden.empty()},
      {"--steps", !options.runs.steps.empty()},
      {"--ranks", !options.runs.ranks.empty()},
      {"--right-matmul", !options.right_matmul.empty()},
      {"a mapping", mappings.data || mappings.cell || mappings.api || mappings.layer}};
  for (const auto& [flag, given] : flags) {
    if (given)
      Fail("{}: is compared with another ONNX model, so {} has no use; leave it out", options.target.native(), flag);
  }
}

void RequireTwoOnnxModels(const CompareOptions& options) {
  for (const auto& [side, other] :
       {std::pair(&options.target, &options.golden), std::pair(&options.golden, &options.target)}) {
    if (LooksLikeOnnx(*side)) continue;
    if (!IsFolder(*side)) const File readable(side->native());
    Fail("{}: is not a model, but {} is; give two models, or two dumps", side->native(), other->native());
  }
}

// A sample that the runtime rejects becomes a gap, unless it rejects all.
void CompareOnnxModels(const CompareOptions& options, Comparison& comparison, WorkerPool& pool, Progress* progress) {
  RequireTwoOnnxModels(options);
  RefuseIdleOnnxOptions(options);
  OnnxPair pair(options.target, options.golden, options.models, options.settings, pool);
  const std::vector<Sample>& samples = pair.samples().items;
  if (progress != nullptr) progress->runs_total = samples.size();
  std::vector<std::string> rejections;
  for (const Sample& sample : samples) {
    try {
      pair.Run(sample, [&](const MeasuredRuns& runs, const Inspection& inspection, const Completer& complete) {
        comparison.Add(runs, &inspection, complete);
      });
    } catch (const Rejected& rejected) {
      rejections.emplace_back(rejected.what());
      if (rejections.size() == samples.size()) throw Error(rejections[0]);
      comparison.AddGap(Format("{} (on {})", rejected.what(), sample.label));
    }
    if (progress != nullptr) ++progress->runs_done;
  }
  comparison.AddModels(pair.quality(), pair.gaps(), pair.warnings());
}

void CompareDumps(const CompareOptions& options, const Stages& stages, Comparison& comparison, WorkerPool& pool,
                  Progress* progress) {
  Source target = options.target_in_memory ? *options.target_in_memory : FindRuns(options.target);
  Source golden = options.golden_in_memory ? *options.golden_in_memory : FindRuns(options.golden);
  const Plan plan = MakePlan(std::move(target), std::move(golden), options.runs);
  RefuseModelOptions(options.models, options.target);
  for (const std::string& gap : plan.gaps) comparison.AddGap(gap);
  comparison.AddWarnings(plan.warnings);
  if (progress != nullptr) progress->runs_total = plan.pairs.size();
  for (const PlacePair& places : plan.pairs) {
    std::optional<MeasuredRuns> runs;
    try {
      runs = MeasureRuns(plan, places, stages, pool, progress);
    } catch (const Error& error) {
      comparison.AddGap(error.what());
    }
    if (runs) comparison.Add(*runs);
    if (progress != nullptr) ++progress->runs_done;
  }
}

}  // namespace

Result Compare(const CompareOptions& options, WorkerPool& pool, const RunsObserver& observer, Progress* progress) {
  Comparison comparison(options, pool, observer);
  const bool of_files = !options.target_in_memory && !options.golden_in_memory;
  const bool has_om = of_files && HasOmSide(options);
  if (has_om && IsFolder(options.target)) {
    Fail("{}: is a model, but {} is a folder; to compare dumps, give the golden's outputs, and the .om with --graph",
         options.golden.native(), options.target.native());
  }
  if (of_files && !has_om && (LooksLikeOnnx(options.target) || LooksLikeOnnx(options.golden))) {
    CompareOnnxModels(options, comparison, pool, progress);
    return std::move(comparison).Finish();
  }
  Mappings mappings = ReadMappings(options.mappings);
  RightMatmul matmul(options.right_matmul);
  const Stages stages{
      .read_golden = {.call_sites = mappings.layer.has_value()},
      .prepare = [&](Run& target, Run& golden) { matmul.Apply(target, golden); },
      .pair = [&](const Run& target, const Run& golden) { return AlignWithHints(target, golden, mappings); },
      .measure = {.skip_masks = true},
      .graphs = options.graphs};
  if (has_om) {
    const OmOutcome outcome =
        MeasureOmModels(options, stages, pool, progress, [&](const MeasuredRuns& runs) { comparison.Add(runs); });
    comparison.AddModels(outcome.quality, outcome.gaps, outcome.warnings);
  } else {
    CompareDumps(options, stages, comparison, pool, progress);
  }
  comparison.AddWarnings(mappings.AllWarnings());
  comparison.AddWarnings(matmul.Warnings());
  return std::move(comparison).Finish();
}

}  // namespace opdiff
