#include "compare/om_models.h"

#include "base/fail.h"
#include "base/scratch_folder.h"
#include "formats/tensor_file.h"
#include "models/om/pair.h"

namespace opdiff {
namespace {

void RefuseIdleOptions(const CompareOptions& options) {
  const ModelOptions& models = options.models;
  const MappingPaths& mappings = options.mappings;
  const std::pair<std::string_view, bool> flags[] = {
      {"--target-provider", !models.target_provider.empty()},
      {"--golden-provider", !models.golden_provider.empty() && IsOmFile(options.golden)},
      {"--optimization", !models.optimization.empty()},
      {"--extract", !models.extract.empty()},
      {"--graph", !options.graphs.target.empty()},
      {"--golden-graph", !options.graphs.golden.empty()},
      {"--steps", !options.runs.steps.empty()},
      {"--ranks", !options.runs.ranks.empty()},
      {"a mapping", mappings.data || mappings.cell || mappings.api || mappings.layer}};
  for (const auto& [flag, given] : flags) {
    if (given) Fail("{}: is run as an .om, so {} has no use; leave it out", options.target.native(), flag);
  }
}

void RestoreNames(MeasuredRuns& runs) {
  const auto restore = [](std::string_view& name) { name = TwinNames::Unmarked(name); };
  for (Run* run : {&runs.target, &runs.golden}) {
    for (Operator& op : run->ops) restore(op.name);
    for (auto& names : run->originals) std::ranges::for_each(names, restore);
    std::ranges::for_each(run->tensor_names, restore);
  }
  for (auto& names : runs.pairing.counterparts) std::ranges::for_each(names, restore);
}

TensorPtr ReadArray(const Path& npy) { return ReadTensorFile(npy).tensors.front().tensor; }

MeasuredRuns RunSample(OmPair& pair, const Sample& sample, const Path& root, Stages& stages, WorkerPool& pool,
                       Progress* progress, OmOutcome& outcome) {
  const PairFolders folders{root / "inputs", root / "golden-inputs", root / "target", root / "golden", root / "graphs"};
  const PairDumps dumps = pair.Run(sample, folders);
  for (const auto& [name, target, golden] : dumps.outputs) {
    outcome.quality.Add(MeasureOutput(name, ReadArray(target), ReadArray(golden), pool));
  }
  stages.graphs.target = dumps.graphs.target;
  stages.graphs.golden = dumps.graphs.golden;
  const Plan plan = MakePlan(folders.target, folders.golden);
  outcome.gaps.insert(outcome.gaps.end(), plan.gaps.begin(), plan.gaps.end());
  outcome.warnings.insert(outcome.warnings.end(), plan.warnings.begin(), plan.warnings.end());
  MeasuredRuns runs = MeasureRuns(plan, plan.pairs.back(), stages, pool, progress);
  runs.id = {.inputs = sample.label};
  RestoreNames(runs);
  return runs;
}

}  // namespace

bool HasOmSide(const CompareOptions& options) { return IsOmFile(options.target) || IsOmFile(options.golden); }

OmOutcome MeasureOmModels(const CompareOptions& options, Stages stages, WorkerPool& pool, Progress* progress,
                          const std::function<void(const MeasuredRuns&)>& visit) {
  OmPair pair(options.target, options.golden, options.models, {});
  RefuseIdleOptions(options);
  const Samples& samples = pair.samples();
  OmOutcome outcome{.quality = {.seed = samples.seed, .notes = samples.notes}, .warnings = pair.warnings()};
  if (progress != nullptr) progress->runs_total = samples.items.size();
  for (const Sample& sample : samples.items) {
    const ScratchFolder scratch;
    std::optional<MeasuredRuns> runs;
    try {
      runs = RunSample(pair, sample, scratch.path(), stages, pool, progress, outcome);
    } catch (const Error& error) {
      if (&sample == samples.items.data()) throw;
      outcome.gaps.push_back(Format("{} (on {})", error.what(), sample.label));
    }
    if (runs) {
      // The scratch folders are gone when the user reads a message.
      runs->target.origin = options.target;
      runs->golden.origin = options.golden;
      visit(*runs);
    }
    if (progress != nullptr) ++progress->runs_done;
  }
  return outcome;
}

}  // namespace opdiff
