#include <optional>

#include "base/format.h"
#include "base/text.h"
#include "compare/plan.h"
#include "compat/offline/commands.h"
#include "compat/offline/flags.h"
#include "compat/offline/onnx_rows.h"
#include "compat/offline/table.h"
#include "compat/offline/tree.h"
#include "models/onnx/pair.h"

namespace opdiff::msprobe {
namespace {

constexpr size_t kMaxSheetNameBytes = 31;

class OfflineComparison {
 public:
  OfflineComparison(const OfflineFlags& flags, Progress* progress)
      : flags_(flags),
        level_(flags.onnx_fusion.value_or(true) ? Optimization::kAll : Optimization::kNone),
        progress_(progress),
        pool_(flags.threads),
        columns_(msaccucmp::AllAlgorithms()) {}

  msaccucmp::Outcome OfOm() && {
    OmPair pair(flags_.target, flags_.golden, flags_.models, {FreeAxes::kRefuse, level_, /*complete=*/true});
    const std::optional<OnnxModel>& onnx = pair.golden_onnx();
    outcome_.warnings = pair.warnings();
    return Tabulate(pair.samples(), onnx ? &onnx->graph : nullptr, [&](const Sample& sample, const Path& folder) {
      const PairFolders folders = FoldersIn(folder, !onnx);
      if (onnx) WriteExposedIn(folder, *onnx);
      const PairDumps dumps = pair.Run(sample, folders);
      NoteOutputs(dumps);
      const msaccucmp::CompareFlags rules{.graphs = dumps.graphs};
      const PlacePair places = MakePlan(folders.target, folders.golden).pairs.back();
      return msaccucmp::CompareDumps(places.target, places.golden, rules, columns_, pool_, progress_);
    });
  }

  msaccucmp::Outcome OfOnnx() && {
    const OnnxModel target = ReadOnnx(flags_.target);
    const OnnxModel golden = ReadOnnx(flags_.golden);
    const ModelInputs golden_inputs = InputsOf(golden);
    const Samples samples = MakeSamples(Reconciled(InputsOf(target), golden_inputs), flags_.models, FreeAxes::kRefuse);
    ModelOptions options = flags_.models;
    if (level_ == Optimization::kNone) options.optimization = Name(level_);
    const Settings settings;
    OnnxPair pair(flags_.target, flags_.golden, options, settings, pool_);
    OnnxRuntime runtime("");
    msaccucmp::Outcome outcome = Tabulate(samples, &golden.graph, [&](const Sample& sample, const Path& folder) {
      msaccucmp::DumpTable table;
      pair.Run(sample, [&](const MeasuredRuns& runs, const auto&...) {
        table = TabulateNodes(runs, columns_, pool_, progress_);
        return std::nullopt;
      });
      const PairFolders folders = FoldersIn(folder, false);
      WriteInputs(sample, folders.inputs);
      WriteExposedIn(folder, golden);
      DumpOnnx(target, sample, level_, runtime, folders.golden.native() + "_target");
      DumpOnnx(golden, AdaptSample(sample, golden_inputs), Optimization::kNone, runtime, folders.golden);
      return table;
    });
    AddMessages(pair.gaps(), outcome.warnings);
    AddMessages(pair.warnings(), outcome.warnings);
    return outcome;
  }

 private:
  // The table has a row only for what the .om computes, so it can be clean although an output is wrong or missing.
  void NoteOutputs(const PairDumps& dumps) {
    AddMessages(dumps.gaps, outcome_.warnings);
    for (const OutputFiles& output : dumps.outputs) {
      if (MeasureOutput(output.name, output.OpenTarget(), output.OpenGolden(), pool_).error <= kMostDistance) continue;
      AddMessages({Format("{}: its output {} is more than 5% off the golden's", flags_.target.native(), output.name)},
                  outcome_.warnings);
    }
  }

  msaccucmp::Outcome Tabulate(const Samples& samples, const OnnxGraph* golden,
                              const std::function<msaccucmp::DumpTable(const Sample&, const Path&)>& compare) {
    const OfflineTree tree(flags_.output);
    const Path summary = tree.root() / "result_summary.xlsx";
    std::optional<XlsxFile> workbook;
    const auto run = [&](const Sample& sample, const Path& folder) {
      msaccucmp::DumpTable rows = compare(sample, folder);
      outcome_.warnings.insert(outcome_.warnings.end(), rows.warnings.begin(), rows.warnings.end());
      const OfflineTable table(std::move(rows), columns_, golden);
      outcome_.tables.push_back(table.WriteCsv(folder / Format("result_{}.csv", tree.time())));
      outcome_.lines.push_back((sample.shapes.empty() ? "" : sample.shapes + ": ") + table.ErrorLine());
      if (sample.shapes.empty()) return;
      if (!workbook) workbook.emplace(summary);
      table.WriteSheet(ShapeName(sample, kMaxSheetNameBytes), *workbook, pool_);
    };
    tree.ForEach(samples, run, outcome_, progress_);
    if (workbook) {
      workbook->Commit();
      outcome_.files.push_back(summary);
    }
    outcome_.main_command = MainArguments(flags_);
    return std::move(outcome_);
  }

  const OfflineFlags& flags_;
  Optimization level_;
  Progress* progress_;
  WorkerPool pool_;
  msaccucmp::MetricColumns columns_;
  msaccucmp::Outcome outcome_;
};

}  // namespace

msaccucmp::Outcome CompareOfflineModel(std::span<const std::string> words, Progress* progress) {
  const OfflineFlags flags = ParseOfflineModel(words);
  OfflineComparison comparison(flags, progress);
  return IsOmFile(flags.target) || IsOmFile(flags.golden) ? std::move(comparison).OfOm()
                                                          : std::move(comparison).OfOnnx();
}

}  // namespace opdiff::msprobe
