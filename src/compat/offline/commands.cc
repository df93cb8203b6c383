#include "compat/offline/commands.h"

#include <algorithm>
#include <cctype>
#include <functional>
#include <optional>
#include <vector>

#include "base/format.h"
#include "base/output_file.h"
#include "base/text.h"
#include "compare/plan.h"
#include "compat/given_flags.h"
#include "compat/msprobe/flags.h"
#include "compat/offline/table.h"
#include "compat/timestamp.h"
#include "models/inputs/shape_flags.h"
#include "models/model_pair.h"
#include "models/om/aipp.h"
#include "models/om/model.h"
#include "models/om/pair.h"
#include "models/onnx/pair.h"
#include "models/options.h"

namespace opdiff::msprobe {
namespace {

// Both `compare -m offline_model` and `offline_dump` take these flags. The latter's one model is the target.
struct OfflineFlags {
  Path target;
  Path golden;
  Path output;
  ModelOptions models;
  std::optional<bool> onnx_fusion;
  size_t threads = 0;
};

enum Syntax : uint8_t { kCompare = 1, kDump = 2, kBoth = kCompare | kDump };

constexpr Flag kFlags[] = {
    {"-m", "--mode", Takes::kValue, kCompare},
    {"-tp", "--target_path", Takes::kValue, kCompare},
    {"-gp", "--golden_path", Takes::kValue, kCompare},
    {"-ofs", "--onnx_fusion_switch", Takes::kValueOrEmpty, kBoth},
    {"", "--threads", Takes::kValue, kCompare},
    {"", "--model_path", Takes::kValue, kDump},
    {"-o", "--output_path", Takes::kOptionalValue, kBoth, kDefaultOutput},
    {"", "--input_data", Takes::kValueOrEmpty, kBoth},
    {"", "--input_shape", Takes::kValueOrEmpty, kBoth},
    {"", "--dym_shape_range", Takes::kValueOrEmpty, kBoth},
    {"", "--output_size", Takes::kValueOrEmpty, kBoth},
    {"", "--rank", Takes::kValueOrEmpty, kBoth},
    {"", "--seed", Takes::kValue, kBoth},
};

bool ParseSwitch(const Given& given, const std::string& word) {
  const std::string spaced = Format(" {} ", Lowercase(word));
  if (!Contains(word, " ") && Contains(" yes true t y 1 ", spaced)) return true;
  if (!Contains(word, " ") && Contains(" no false f n 0 ", spaced)) return false;
  Fail("{}: -ofs {} is neither true nor false; give one of those", given.command(), Printable(word, 40));
}

OfflineFlags SharedFlags(const Given& given, const Path& target, const Path& golden) {
  for (const Path& model : {target, golden}) {
    if (IsFolder(model)) {
      Fail("{}: is a folder, but {} runs .om and .onnx files; for dumps, use -m offline_data", model.native(),
           given.command());
    }
    if (!model.empty()) File(model.native()).Release();
  }
  OfflineFlags flags{target, golden, given.Find("--output_path").value_or(kDefaultOutput)};
  if (const auto files = given.Find("--input_data")) flags.models.input_data = {*files};
  flags.models.input_shape = given.Find("--input_shape").value_or("");
  flags.models.shape_range = given.Find("--dym_shape_range").value_or("");
  flags.models.output_size = given.Find("--output_size").value_or("");
  flags.models.seed = given.Number("--seed", 0);
  // Scripts spell out every default, whatever the model, so only another value is refused where it has no effect.
  const std::optional<int64_t> device = given.Number("--rank", 0, 255);
  if (IsOmFile(target) || IsOmFile(golden)) {
    flags.models.device = device;
  } else {
    given.Refuse({"--output_size"}, "has no effect without an .om");
    if (device != 0) given.Refuse({"--rank"}, "has no effect without an .om");
  }
  if (const auto word = given.Find("--onnx_fusion_switch")) flags.onnx_fusion = ParseSwitch(given, *word);
  if (flags.onnx_fusion == false && IsOmFile(golden.empty() ? target : golden))
    given.Refuse({"--onnx_fusion_switch"},
                 Format("has no effect with an .om{}", golden.empty() ? "" : " as the golden"));
  return flags;
}

// Both throw Error for a mistake.
OfflineFlags ParseOfflineModel(std::span<const std::string> words) {
  const Given given("msprobe compare -m offline_model", {kFlags, kCompare}, words);
  const Path target = given.Required("--target_path", "both -tp TARGET and -gp GOLDEN");
  OfflineFlags flags = SharedFlags(given, target, given.Required("--golden_path", "both -tp TARGET and -gp GOLDEN"));
  flags.threads = given.Threads();
  return flags;
}

OfflineFlags ParseOfflineDump(std::span<const std::string> words) {
  const Given given("msprobe offline_dump", {kFlags, kDump}, words);
  return SharedFlags(given, given.Required("--model_path", "an .om or .onnx file"), {});
}

// The arguments of the main command that runs the same models on the same inputs.
std::vector<std::string> MainArguments(const OfflineFlags& flags) {
  const ModelOptions& models = flags.models;
  std::vector<std::string> words = {flags.target, flags.golden};
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) words.insert(words.end(), {flag, value});
  };
  for (const std::string& files : models.input_data) add("--input-data", files);
  add("--input-shape", models.input_shape);
  add("--shape-range", models.shape_range);
  add("--output-size", models.output_size);
  add("--device", models.device ? std::to_string(*models.device) : "");
  add("--seed", models.seed ? std::to_string(*models.seed) : "");
  return words;
}

// The folder <output>/<time>/ of one command, which holds a folder for each shape of a sweep.
class OfflineTree {
 public:
  // Throws Error if `output` cannot be written.
  explicit OfflineTree(const Path& output);

  const Path& root() const { return root_; }
  const std::string& time() const { return time_.text(); }

  // Calls `run` with each sample and its folder. An Error becomes a failure, unless all samples have one.
  void ForEach(const Samples& samples, const std::function<void(const Sample&, const Path&)>& run,
               msaccucmp::Outcome& outcome, Progress* progress) const;

 private:
  ReservedTimestamp time_;
  Path root_;
};

constexpr size_t kMaxFolderBytes = 255;

const Path& Checked(const Path& output) {
  CheckOutputFolder(output);
  return output;
}

std::string Spelling(std::string shapes) {
  for (char& c : shapes) {
    const bool plain =
        std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || (c == '.' && &c != shapes.data());
    if (!plain) c = c == ':' || c == ';' ? '-' : '_';
  }
  return shapes;
}

// "x-2_3" for x:2,3. Where that has more than `max_bytes`, the names are left out.
std::string ShapeName(const Sample& sample, size_t max_bytes) {
  if (sample.shapes.size() <= max_bytes) return Spelling(sample.shapes);
  std::string sizes;
  for (const NamedShape& named : ParseShapes(sample.shapes)) sizes += ShapesText({{"", named.shape}});
  if (sizes.size() <= max_bytes + 1) return Spelling(sizes.substr(1));
  const std::string tail = Format("~{:08x}", static_cast<uint32_t>(std::hash<std::string>()(sizes)));
  return Spelling(sizes.substr(1, max_bytes - tail.size())) + tail;
}

OfflineTree::OfflineTree(const Path& output)
    : time_(Checked(output), std::time(nullptr)), root_(output / time_.text()) {}

void OfflineTree::ForEach(const Samples& samples, const std::function<void(const Sample&, const Path&)>& run,
                          msaccucmp::Outcome& outcome, Progress* progress) const {
  for (const std::string& note : samples.notes) outcome.lines.push_back(Format("Note: {}.", note));
  if (samples.seed) outcome.lines.push_back(Format("The inputs are random, from --seed {}.", *samples.seed));
  const auto in_folder = [&](const Sample& sample) {
    RejectingOnError([&] { run(sample, sample.shapes.empty() ? root_ : root_ / ShapeName(sample, kMaxFolderBytes)); });
  };
  ForEachSample(samples, progress, in_folder, [&](const std::string& reason) { outcome.failures.push_back(reason); });
}

PairFolders FoldersIn(const Path& folder, bool golden_is_om) {
  return {.inputs = folder / "input",
          .golden_inputs = folder / "input_golden",
          .target = folder / "dump_data/npu",
          .golden = folder / (golden_is_om ? "dump_data/npu_golden" : "dump_data/onnx"),
          .graphs = folder / "model"};
}

// Writes model/new_<name>.onnx.
void WriteExposedIn(const Path& folder, const OnnxModel& model) {
  WriteExposed(model, folder / "model" / Format("new_{}.onnx", model.path.stem().native()));
}

// Runs the model, and writes the outputs and inputs of its nodes to `dumps`.
void DumpOnnx(const OnnxModel& model, const Sample& sample, Optimization level, OnnxRuntime& runtime,
              const Path& dumps) {
  const TwinNames twins(NamesOf(model.graph.nodes));
  OnnxDumps files(dumps, twins);
  files.AddOutputs(model, sample, level, runtime);
  files.AddNodeInputs(model, sample);
  files.Commit();
}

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
    outcome_.warnings = pair.gaps();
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

msaccucmp::Outcome CompareOfflineModel(std::span<const std::string> words, Progress* progress) {
  const OfflineFlags flags = ParseOfflineModel(words);
  OfflineComparison comparison(flags, progress);
  return IsOmFile(flags.target) || IsOmFile(flags.golden) ? std::move(comparison).OfOm()
                                                          : std::move(comparison).OfOnnx();
}

std::string WithOfflineFlags(std::string message) {
  constexpr std::pair<std::string_view, std::string_view> kSpellings[] = {{"--input-data", "--input_data"},
                                                                          {"--input-shape", "--input_shape"},
                                                                          {"--shape-range", "--dym_shape_range"},
                                                                          {"--output-size", "--output_size"}};
  for (const auto& [ours, theirs] : kSpellings) {
    for (size_t at = message.find(ours); at != std::string::npos; at = message.find(ours, at))
      message.replace(at, ours.size(), theirs);
  }
  return message;
}

msaccucmp::Outcome OfflineDump(std::span<const std::string> words, Progress* progress) {
  const OfflineFlags flags = ParseOfflineDump(words);
  return IsOmFile(flags.target) ? DumpOmModel(flags, progress) : DumpOnnxModel(flags, progress);
}

}  // namespace opdiff::msprobe
