#include "compare/compare.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include "base/format.h"
#include "base/temporaries.h"
#include "base/text.h"
#include "compare/conclusion.h"
#include "compare/export.h"
#include "compare/options.h"
#include "compare/units.h"
#include "formats/text/unicode.h"
#include "models/model_pair.h"
#include "models/om/model.h"
#include "models/om/pair.h"
#include "models/onnx/pair.h"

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

class OmModels final : public ModelPair {
 public:
  OmModels(const CompareOptions& options, Stages stages, WorkerPool& pool, Progress* progress)
      : ModelPair(options.golden),
        options_(options),
        stages_(std::move(stages)),
        pool_(pool),
        progress_(progress),
        pair_(options.target, options.golden, options.models, {}) {
    quality_ = {.seed = pair_.samples().seed, .notes = pair_.samples().notes};
    gaps_ = pair_.gaps();
    if (pair_.golden_onnx()) stages_.explain_missing = std::bind_front(&OmModels::ExplainMissing, this);
  }

  const Samples& samples() const override { return pair_.samples(); }

  void Run(const Sample& sample, const Visitor& visit) override {
    if (sample.widened && !pair_.GoldenTakes(sample))
      return AddMessages({NarrowGoldenNote(options_.golden)}, quality_.notes);
    const ScratchFolder scratch;
    visit(RejectingOnError([&] { return Measure(sample, scratch.path()); }), nullptr);
  }

 private:
  MeasuredRuns Measure(const Sample& sample, const Path& root) {
    const PairFolders folders{root / "inputs", root / "golden-inputs", root / "target", root / "golden",
                              root / "graphs"};
    const PairDumps dumps = pair_.Run(sample, folders);
    const std::vector<OutputQuality> outputs = MeasureOutputs(dumps);
    stages_.graphs.target = dumps.graphs.target;
    stages_.graphs.golden = dumps.graphs.golden;
    const Source target = DumpsOf(options_.target, folders.target);
    const Plan plan = MakePlan(target, DumpsOf(options_.golden, folders.golden));
    for (const auto* gaps : {&dumps.gaps, &plan.gaps}) gaps_.insert(gaps_.end(), gaps->begin(), gaps->end());
    warnings_.insert(warnings_.end(), plan.warnings.begin(), plan.warnings.end());
    MeasuredRuns runs = MeasureRuns(plan, plan.pairs.back(), stages_, pool_, progress_);
    runs.id = {.inputs = sample.label};
    RestoreNames(runs);
    NoteUnexplained(runs, outputs, gaps_);
    return runs;
  }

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
      quality_.Add(outputs.emplace_back(MeasureOutput(files.name, files.OpenTarget(), expected, pool_)));
      NoteGoldenOutput(files.name, *expected);
    }
    return outputs;
  }

  const CompareOptions& options_;
  Stages stages_;
  WorkerPool& pool_;
  Progress* progress_;
  OmPair pair_;
};

// Runs an .om and its golden on each sample, in a scratch folder, and pairs and measures their dumps.
std::unique_ptr<ModelPair> OpenOmModels(const CompareOptions& options, Stages stages, WorkerPool& pool,
                                        Progress* progress) {
  return std::make_unique<OmModels>(options, std::move(stages), pool, progress);
}

bool HasOmSide(const CompareOptions& options) { return IsOmFile(options.target) || IsOmFile(options.golden); }

// It is null unless a side is a model.
std::unique_ptr<ModelPair> OpenModels(const CompareOptions& options, HintFiles& hints, WorkerPool& pool,
                                      Progress* progress) {
  if (!HasModelSide(options)) return nullptr;
  if (NeedsTransformers(options.target, options.golden))
    Fail("{}: is a PyTorch model, which only the opdiff command and the Python package can run",
         options.golden.native());
  if (HasOmSide(options)) {
    if (IsFolder(options.target)) {
      Fail("{}: is a model, but {} is a folder; to compare dumps, give the golden's outputs, and the .om with --graph",
           options.golden.native(), options.target.native());
    }
    std::unique_ptr<ModelPair> models = OpenOmModels(options, hints.MakeStages(), pool, progress);
    RefuseIdleOptions(options, ModelKind::kOm);
    return models;
  }
  RefuseIdleOptions(options, ModelKind::kOnnx);
  return std::make_unique<OnnxPair>(options.target, options.golden, options.models, options.settings, pool);
}

Result CompareExport(const CompareOptions& options, HintFiles& hints, const RunsObserver& observer, WorkerPool& pool,
                     Progress* progress) {
  RefuseIdleOptions(options, ModelKind::kExport);
  Conclusion conclusion(options.target, options.settings, {});
  JudgeInTurn(MeasureExport(options, hints.MakeStages().port.value(), pool, progress), options.settings, nullptr,
              {observer, [&](UnitRecord record) { conclusion.Add(std::move(record)); }}, pool);
  return std::move(conclusion).Finish();
}

Source FindOneSide(const CompareOptions& options) {
  Source source = FindRuns(options.target);
  RefuseIdleOptions(options, options.golden_model ? ModelKind::kTorch : ModelKind::kNoGolden);
  if (source.traits.naming != Naming::kCalls) {
    Fail("{}: is no recording and no dump of a framework's calls, so {}; record the run with opdiff.record or msprobe",
         options.target.native(),
         options.golden_model ? "the golden model cannot follow it" : "nothing in it can be checked without a golden");
  }
  return source;
}

}  // namespace

bool NeedsTransformers(const Path& target, const Path& golden) {
  // msprobe's own settings have that name too.
  const Path config = golden / "config.json";
  return IsFile(config) && Contains(ReadWholeText(File(config)), "\"model_type\"") && !IsOmFile(target) &&
         (LooksLikeOnnx(target) || FindRuns(target).traits.naming == Naming::kCalls);
}

bool HasModelSide(const CompareOptions& options) {
  if (options.target_in_memory || options.golden_in_memory) return false;
  return NeedsTransformers(options.target, options.golden) || HasOmSide(options) || LooksLikeOnnx(options.target) ||
         LooksLikeOnnx(options.golden);
}

Result Compare(const CompareOptions& options, WorkerPool& pool, const RunsObserver& observer, Progress* progress) {
  HintFiles hints(options);
  const bool has_one_side = options.golden_model || options.golden.empty();
  if (IsExport(options)) return CompareExport(options, hints, observer, pool, progress);
  const std::unique_ptr<ModelPair> models = has_one_side ? nullptr : OpenModels(options, hints, pool, progress);
  const Sides sides = models ? Sides() : has_one_side ? Sides{FindOneSide(options)} : FindSides(options);
  Conclusion conclusion(options.target, options.settings, RanksOf(sides.target));
  const UnitOutlets outlets{observer, [&](UnitRecord record) { conclusion.Add(std::move(record)); }};
  if (models) {
    CompareSamples(*models, options.settings, outlets, pool, progress);
    conclusion.Add({.share = {.gaps = models->gaps(), .warnings = models->warnings()}, .hints = hints.Use()});
    conclusion.AddModels(models->quality(), !options.models.extract.empty());
  } else if (has_one_side) {
    const Plan plan = MakePlanOfOne(sides.target, options.runs);
    conclusion.Add(RecordOfMessages(plan.gaps, plan.warnings));
    ModelQuality quality;
    JudgeOneSide(plan, options, hints, outlets, quality, pool, progress);
    conclusion.Add({.hints = hints.Use()});
    conclusion.AddModels(quality, false);
  } else {
    const Plan plan = MakePlan(sides, options);
    conclusion.Add(RecordOfMessages(plan.gaps, plan.warnings));
    std::vector<size_t> units(plan.pairs.size());
    std::iota(units.begin(), units.end(), 0);
    CompareUnits(plan, units, options.settings, hints, outlets, pool, progress);
  }
  return std::move(conclusion).Finish();
}

}  // namespace opdiff
