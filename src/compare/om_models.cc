#include "compare/om_models.h"

#include <algorithm>

#include "base/fail.h"
#include "base/scratch_folder.h"
#include "base/text.h"
#include "compare/options.h"
#include "models/blank_outputs.h"
#include "models/om/pair.h"
#include "models/sample_loop.h"

namespace opdiff {
namespace {

void RestoreNames(MeasuredRuns& runs) {
  const auto restore = [](std::string_view& name) { name = TwinNames::Unmarked(name); };
  for (Run* run : {&runs.target, &runs.golden}) {
    for (Operator& op : run->ops) restore(op.name);
    for (auto& names : run->originals) std::ranges::for_each(names, restore);
    std::ranges::for_each(run->tensor_names, restore);
  }
  for (auto& names : runs.pairing.counterparts) std::ranges::for_each(names, restore);
}

// The scratch folders are gone when the user reads a message, so messages name the model.
Source DumpsOf(const Path& model, const Path& folder) {
  Source source = FindRuns(folder);
  source.path = model;
  for (RunPlace& place : source.runs) place.label = model;
  return source;
}

// Operators can all agree although the outputs do not, as where the golden ends in nodes that the .om lacks.
void NoteUnexplained(const MeasuredRuns& runs, const std::vector<OutputQuality>& outputs,
                     std::vector<std::string>& gaps) {
  constexpr double kMargin = 2;
  constexpr double kSlack = 0.01;  // For a last conversion that was not dumped.
  double worst = 0;
  for (const Outcome& outcome : runs.measurements.outcomes) {
    const auto* metrics = std::get_if<Metrics>(&outcome);
    if (metrics == nullptr) continue;
    if (metrics->nonfinite_mismatches > 0) return;
    worst = std::max(worst, metrics->RelativeError());
  }
  for (const OutputQuality& output : outputs) {
    if (output.error <= kMargin * worst + kSlack) continue;
    gaps.push_back(
        Format("{}: its output {} differs far more than any operator that was compared; check that both models end in "
               "the same nodes, and have their outputs in one order",
               runs.target.origin, Printable(output.name, 80)));
  }
}

class OmComparison {
 public:
  OmComparison(const CompareOptions& options, Stages stages, WorkerPool& pool, Progress* progress)
      : options_(options),
        stages_(std::move(stages)),
        pool_(pool),
        progress_(progress),
        pair_(options.target, options.golden, options.models, {}),
        outcome_{.quality = {.seed = samples().seed, .notes = samples().notes}, .gaps = pair_.gaps()} {
    if (pair_.golden_onnx()) stages_.explain_missing = std::bind_front(&OmComparison::ExplainMissing, this);
  }

  const Samples& samples() const { return pair_.samples(); }
  void AddGap(std::string gap) { outcome_.gaps.push_back(std::move(gap)); }

  bool LeavesOut(const Sample& sample) {
    if (!sample.widened || pair_.GoldenTakes(sample)) return false;
    AddMessages({NarrowGoldenNote(options_.golden)}, outcome_.quality.notes);
    return true;
  }

  MeasuredRuns Measure(const Sample& sample, const Path& root) {
    const PairFolders folders{root / "inputs", root / "golden-inputs", root / "target", root / "golden",
                              root / "graphs"};
    const PairDumps dumps = pair_.Run(sample, folders);
    const std::vector<OutputQuality> outputs = MeasureOutputs(dumps);
    stages_.graphs.target = dumps.graphs.target;
    stages_.graphs.golden = dumps.graphs.golden;
    const Source target = DumpsOf(options_.target, folders.target);
    const Plan plan = MakePlan(target, DumpsOf(options_.golden, folders.golden));
    for (const auto* gaps : {&dumps.gaps, &plan.gaps})
      outcome_.gaps.insert(outcome_.gaps.end(), gaps->begin(), gaps->end());
    outcome_.warnings.insert(outcome_.warnings.end(), plan.warnings.begin(), plan.warnings.end());
    MeasuredRuns runs = MeasureRuns(plan, plan.pairs.back(), stages_, pool_, progress_);
    runs.id = {.inputs = sample.label};
    RestoreNames(runs);
    NoteUnexplained(runs, outputs, outcome_.gaps);
    return runs;
  }

  OmOutcome Finish() && {
    outcome_.gaps = blank_.WithGap(std::move(outcome_.gaps), options_.golden);
    outcome_.warnings = blank_.WithWarning(std::move(outcome_.warnings), options_.golden);
    return std::move(outcome_);
  }

 private:
  // Operators pair by the names of the nodes that they were compiled from.
  std::string ExplainMissing(std::string_view op) const {
    const std::string_view name = TwinNames::Unmarked(op);
    if (std::ranges::count(pair_.golden_onnx()->graph.nodes, name, &OnnxNode::name) > 0) return "";
    return Format("{}: has no node named {}, from which {} was compiled; give the very file that atc was given",
                  options_.golden.native(), Printable(name, 80), options_.target.native());
  }

  std::vector<OutputQuality> MeasureOutputs(const PairDumps& dumps) {
    std::vector<OutputQuality> outputs;
    for (const OutputFiles& files : dumps.outputs) {
      const TensorPtr expected = files.OpenGolden();
      outcome_.quality.Add(outputs.emplace_back(MeasureOutput(files.name, files.OpenTarget(), expected, pool_)));
      blank_.Add(files.name, *expected);
    }
    return outputs;
  }

  const CompareOptions& options_;
  Stages stages_;
  WorkerPool& pool_;
  Progress* progress_;
  OmPair pair_;
  OmOutcome outcome_;
  BlankOutputs blank_;
};

}  // namespace

bool HasOmSide(const CompareOptions& options) { return IsOmFile(options.target) || IsOmFile(options.golden); }

OmOutcome MeasureOmModels(const CompareOptions& options, Stages stages, WorkerPool& pool, Progress* progress,
                          const std::function<void(const MeasuredRuns&)>& visit) {
  OmComparison comparison(options, std::move(stages), pool, progress);
  RefuseIdleOptions(options, ModelKind::kOm);
  const auto run = [&](const Sample& sample) {
    if (comparison.LeavesOut(sample)) return;
    const ScratchFolder scratch;
    visit(RejectingOnError([&] { return comparison.Measure(sample, scratch.path()); }));
  };
  ForEachSample(comparison.samples(), progress, run, [&](const std::string& gap) { comparison.AddGap(gap); });
  return std::move(comparison).Finish();
}

}  // namespace opdiff
