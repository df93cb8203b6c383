#include "compare/compare.h"

#include <map>
#include <numeric>

#include "base/fail.h"
#include "base/text.h"
#include "compare/conclusion.h"
#include "compare/judged_runs.h"
#include "compare/om_models.h"
#include "compare/options.h"
#include "compare/units.h"
#include "models/onnx/pair.h"
#include "models/sample_loop.h"

namespace opdiff {
namespace {

// The runs of two models, one sample at a time.
class ModelComparison {
 public:
  ModelComparison(const CompareOptions& options, WorkerPool& pool, const RunsObserver& observer)
      : options_(options), pool_(pool), observer_(observer), conclusion_(options.target, options.settings) {}

  void Add(UnitRecord record) { conclusion_.Add(std::move(record)); }

  std::vector<Finding> Add(const MeasuredRuns& runs, const Inspector* inspector = nullptr) {
    JudgedRuns judged(runs, options_.settings, pool_, inspector);
    History none;
    judged.Judge(none);
    Add(judged.MakeRecord());
    if (observer_) observer_(runs, judged.diagnosis(), true)();
    return judged.diagnosis().findings;
  }

  Result Finish(ModelQuality quality, const std::vector<std::string>& gaps,
                const std::vector<std::string>& warnings) && {
    UnitRecord record = RecordOfMessages(gaps, warnings);
    for (const OutputQuality& output : quality.outputs) record.share.identical &= output.error == 0;
    Add(std::move(record));
    if (!conclusion_.has_findings()) NoteNoCulprit(quality);
    Result result = std::move(conclusion_).Finish();
    result.models = std::move(quality);
    return result;
  }

 private:
  void NoteNoCulprit(ModelQuality& quality) {
    if (!options_.models.extract.empty())
      quality.notes.emplace_back("There is no culprit, so --extract saved nothing.");
    const std::vector<std::string> poor = quality.PoorOutputs();
    if (poor.empty() || conclusion_.has_gaps()) return;
    Add(RecordOfMessages(
        {}, {Format("no node is at fault, but the error of {} is so large that the model may be of no use; try it on "
                    "real inputs, and keep the costliest layers in a wider type",
                    Listed(poor))}));
  }

  const CompareOptions& options_;
  WorkerPool& pool_;
  const RunsObserver& observer_;
  Conclusion conclusion_;
};

void RequireTwoOnnxModels(const CompareOptions& options) {
  for (const auto& [side, other] :
       {std::pair(&options.target, &options.golden), std::pair(&options.golden, &options.target)}) {
    if (LooksLikeOnnx(*side)) continue;
    if (!IsFolder(*side)) const File readable(side->native());
    Fail("{}: is not a model, but {} is; give two models, or two dumps", side->native(), other->native());
  }
}

// A sample that the runtime rejects becomes a gap, unless it rejects all.
Result CompareOnnxModels(const CompareOptions& options, ModelComparison comparison, WorkerPool& pool,
                         Progress* progress) {
  RequireTwoOnnxModels(options);
  RefuseIdleOptions(options, ModelKind::kOnnx);
  OnnxPair pair(options.target, options.golden, options.models, options.settings, pool);
  const auto run = [&](const Sample& sample) {
    pair.Run(sample,
             [&](const MeasuredRuns& runs, const Inspector* inspector) { return comparison.Add(runs, inspector); });
  };
  ForEachSample(pair.samples(), progress, run,
                [&](const std::string& gap) { comparison.Add(RecordOfMessages({gap})); });
  return std::move(comparison).Finish(pair.quality(), pair.gaps(), pair.warnings());
}

Result CompareOmModels(const CompareOptions& options, ModelComparison comparison, WorkerPool& pool,
                       Progress* progress) {
  if (IsFolder(options.target)) {
    Fail("{}: is a model, but {} is a folder; to compare dumps, give the golden's outputs, and the .om with --graph",
         options.golden.native(), options.target.native());
  }
  HintFiles hints(options);
  const OmOutcome outcome = MeasureOmModels(options, hints.MakeStages(), pool, progress,
                                            [&](const MeasuredRuns& runs) { comparison.Add(runs); });
  comparison.Add(UnitRecord{.hints = hints.Use()});
  return std::move(comparison).Finish(outcome.quality, outcome.gaps, outcome.warnings);
}

Result CompareDumps(const CompareOptions& options, WorkerPool& pool, const RunsObserver& observer, Progress* progress) {
  const HintFiles hints(options);
  const Sides sides = FindSides(options);
  const Plan plan = MakePlan(sides.target, sides.golden, options.runs, options.settings.sharding);
  Conclusion conclusion(options.target, options.settings, RanksOf(sides.target));
  conclusion.Add(RecordOfMessages(plan.gaps, plan.warnings));
  std::vector<size_t> units(plan.pairs.size());
  std::iota(units.begin(), units.end(), 0);
  const UnitOutlets outlets{observer, [&](UnitRecord record) { conclusion.Add(std::move(record)); }};
  CompareUnits(plan, units, options.settings, hints, outlets, pool, progress);
  return std::move(conclusion).Finish();
}

}  // namespace

bool HasModelSide(const CompareOptions& options) {
  if (options.target_in_memory || options.golden_in_memory) return false;
  return HasOmSide(options) || LooksLikeOnnx(options.target) || LooksLikeOnnx(options.golden);
}

Result Compare(const CompareOptions& options, WorkerPool& pool, const RunsObserver& observer, Progress* progress) {
  if (!HasModelSide(options)) return CompareDumps(options, pool, observer, progress);
  const auto compare = HasOmSide(options) ? CompareOmModels : CompareOnnxModels;
  return compare(options, ModelComparison(options, pool, observer), pool, progress);
}

}  // namespace opdiff
