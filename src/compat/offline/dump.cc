#include "base/text.h"
#include "compat/offline/commands.h"
#include "compat/offline/flags.h"
#include "compat/offline/tree.h"
#include "models/om/samples.h"

namespace opdiff::msprobe {
namespace {

msaccucmp::Outcome DumpOmModel(const OfflineFlags& flags, Progress* progress) {
  const OmModel model = ReadOm(flags.target);
  RefuseIdleOutputSize(flags.models, model);
  AisBench runner(model, flags.models);
  const Samples samples = MakeOmSamples(model, model.inputs, flags.models, FreeAxes::kRefuse);
  for (const Sample& sample : samples.items) runner.Check(sample);
  msaccucmp::Outcome outcome;
  const auto run = [&](const Sample& sample, const Path& folder) {
    const PairFolders folders = FoldersIn(folder, false);
    WriteGraphJson(model.compiled, folders.graphs / (model.path.stem().native() + ".json"));
    AddMessages(runner.Run(sample, WriteInputs(sample, folders.inputs), folders.target).gaps, outcome.warnings);
    outcome.files.push_back(folders.target);
  };
  OfflineTree(flags.output).ForEach(samples, run, outcome, progress);
  return outcome;
}

msaccucmp::Outcome DumpOnnxModel(const OfflineFlags& flags, Progress* progress) {
  const OnnxModel model = ReadOnnx(flags.target);
  const Samples samples = MakeSamples(InputsOf(model), flags.models, FreeAxes::kRefuse);
  OnnxRuntime runtime("");
  runtime.Provider();
  msaccucmp::Outcome outcome;
  const auto run = [&](const Sample& sample, const Path& folder) {
    const PairFolders folders = FoldersIn(folder, false);
    WriteInputs(sample, folders.inputs);
    WriteExposedIn(folder, model);
    DumpOnnx(model, sample, flags.onnx_fusion.value_or(true) ? Optimization::kAll : Optimization::kNone, runtime,
             folders.golden);
    outcome.files.push_back(folders.golden);
  };
  OfflineTree(flags.output).ForEach(samples, run, outcome, progress);
  return outcome;
}

}  // namespace

msaccucmp::Outcome OfflineDump(std::span<const std::string> words, Progress* progress) {
  const OfflineFlags flags = ParseOfflineDump(words);
  return IsOmFile(flags.target) ? DumpOmModel(flags, progress) : DumpOnnxModel(flags, progress);
}

}  // namespace opdiff::msprobe
