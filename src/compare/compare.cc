#include "compare/compare.h"

#include <numeric>

#include "base/format.h"
#include "compare/conclusion.h"
#include "compare/om_models.h"
#include "compare/options.h"
#include "compare/units.h"
#include "models/model_pair.h"
#include "models/om/model.h"
#include "models/onnx/pair.h"

namespace opdiff {
namespace {

bool HasOmSide(const CompareOptions& options) { return IsOmFile(options.target) || IsOmFile(options.golden); }

// It is null unless a side is a model.
std::unique_ptr<ModelPair> OpenModels(const CompareOptions& options, HintFiles& hints, WorkerPool& pool,
                                      Progress* progress) {
  if (!HasModelSide(options)) return nullptr;
  if (HasOmSide(options)) {
    if (IsFolder(options.target)) {
      Fail("{}: is a model, but {} is a folder; to compare dumps, give the golden's outputs, and the .om with --graph",
           options.golden.native(), options.target.native());
    }
    std::unique_ptr<ModelPair> models = OpenOmModels(options, hints.MakeStages(), pool, progress);
    RefuseIdleOptions(options, ModelKind::kOm);
    return models;
  }
  for (const auto& [side, other] :
       {std::pair(&options.target, &options.golden), std::pair(&options.golden, &options.target)}) {
    if (LooksLikeOnnx(*side)) continue;
    if (!IsFolder(*side)) const File readable(side->native());
    Fail("{}: is not a model, but {} is; give two models, or two dumps", side->native(), other->native());
  }
  RefuseIdleOptions(options, ModelKind::kOnnx);
  return std::make_unique<OnnxPair>(options.target, options.golden, options.models, options.settings, pool);
}

}  // namespace

bool HasModelSide(const CompareOptions& options) {
  if (options.target_in_memory || options.golden_in_memory) return false;
  return HasOmSide(options) || LooksLikeOnnx(options.target) || LooksLikeOnnx(options.golden);
}

Result Compare(const CompareOptions& options, WorkerPool& pool, const RunsObserver& observer, Progress* progress) {
  HintFiles hints(options);
  const std::unique_ptr<ModelPair> models = OpenModels(options, hints, pool, progress);
  const Sides sides = models ? Sides() : FindSides(options);
  Conclusion conclusion(options.target, options.settings, RanksOf(sides.target));
  const UnitOutlets outlets{observer, [&](UnitRecord record) { conclusion.Add(std::move(record)); }};
  if (models) {
    CompareSamples(*models, options.settings, outlets, pool, progress);
    conclusion.Add({.share = {.gaps = models->gaps(), .warnings = models->warnings()}, .hints = hints.Use()});
    conclusion.AddModels(models->quality(), !options.models.extract.empty());
  } else {
    const Plan plan = MakePlan(sides.target, sides.golden, options.runs, options.settings.sharding);
    conclusion.Add(RecordOfMessages(plan.gaps, plan.warnings));
    std::vector<size_t> units(plan.pairs.size());
    std::iota(units.begin(), units.end(), 0);
    CompareUnits(plan, units, options.settings, hints, outlets, pool, progress);
  }
  return std::move(conclusion).Finish();
}

}  // namespace opdiff
