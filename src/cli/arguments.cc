// The one file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>

#include "base/format.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "compare/options.h"
#include "opdiff/version.h"

namespace opdiff {
namespace {

constexpr std::string_view kCompareFooter =
    R"(Each side may be a PyTorch or MindSpore dump (its root, a step, a rank folder or the
JSON file), a folder of Ascend operator dumps, a tensor file (.pt, .npy, .npz,
safetensors), a folder of tensor files, or a model (.onnx, .om). The golden of a
PyTorch dump may also be a Hugging Face folder, which is then run in lockstep.

Exit status: 0 identical or rounding only, 1 different, 2 incomplete or an error.

Examples:
  opdiff npu_dump gpu_dump
  opdiff npu_dump/step0/rank3 gpu_dump/step0/rank3 -o out
  opdiff npu_dump gpu_dump --steps 0 --explain layers.7.mlp
  opdiff npu_dump ./Qwen3-0.6B
  opdiff npu_dump onnx_dump --graph model.om
  opdiff model_fp16.onnx model.onnx
  opdiff ported.safetensors original.pt

Other commands, each with its own --help:
  opdiff check DUMP             Check one dump without a golden
  opdiff show PATH              List what a file or dump holds
  opdiff convert PATH -o DIR    Write its tensors as .npy or safetensors
  opdiff merge PARTS [-o DIR]   Give the verdict from what --part saved
  opdiff msprobe compare ...    Write msprobe's table, with msprobe's flags
  opdiff msaccucmp compare ...  The same for msaccucmp.py)";

// False if the words asked for help or the version, which is then printed.
bool Parse(CLI::App& app, std::span<const std::string> words) {
  app.get_formatter()->column_width(28);
  try {
    app.parse(std::vector<std::string>(words.rbegin(), words.rend()));
    return true;
  } catch (const CLI::CallForHelp&) {
    Print(app.help());
  } catch (const CLI::CallForVersion& version) {
    Print(Format("{}\n", version.what()));
  } catch (const CLI::ParseError& error) {
    Fail("{}; see {} --help", error.what(), app.get_name());
  }
  return false;
}

// CLI11 would split a path that it reads through operator>> at its spaces.
template <typename Destination>
CLI::Option* AddPath(CLI::App& app, const std::string& name, Destination& path, const std::string& help) {
  return app
      .add_option_function<std::string>(
          name, [&path](const std::string& text) { path = Path(text); }, help)
      ->type_name("");
}

void AddOption(CLI::App& app, const Option& option) {
  const std::string flags = option.Flag() + (option.other_flag.empty() ? "" : Format(",{}", option.other_flag));
  CLI::Option* added = option.placeholder.empty() ? app.add_flag(flags) : app.add_option(flags);
  added->description(std::string(option.help))
      ->type_name(std::string(option.placeholder))
      ->group(std::string(option.group.heading));
  if (option.kind.form == OptionKind::kRepeated) added->take_all();
}

void AddOutputOptions(CLI::App& app, std::optional<Path>& output, size_t& threads) {
  AddPath(app, "-o,--output", output, "Write summary.json, tensors.csv and report.html there")->type_name("DIR");
  app.add_option("--threads", threads, "Default: all cores")
      ->check(CLI::Range(1, static_cast<int>(kMaxThreads)).description(""))
      ->type_name("N");
}

// How the work is shared among processes, if it is.
class ClusterOptions {
 public:
  explicit ClusterOptions(CLI::App& app) {
    CLI::Option* part =
        app.add_option("--part", part_, "Save share I of N in -o's folder, for opdiff merge; I counts from 0");
    part->type_name("I/N")->group(kGroup)->needs("--output");
    app.add_flag("--node-local", node_local_, "The part takes all ranks that its node's disk holds")
        ->group(kGroup)
        ->needs(part);
    ray_option_ = app.add_option("--ray", ray_.address, "Run the parts on Ray, and merge them (default: a local Ray)");
    ray_option_->type_name("[ADDRESS]")->group(kGroup)->excludes(part);
    app.add_option("--ray-tasks", ray_.parts, "How many tasks --ray makes (default: one for each rank, up to 256)")
        ->check(CLI::Range(1U, kMaxParts).description(""))
        ->type_name("N")
        ->group(kGroup)
        ->needs(ray_option_);
  }

  int Run(const CLI::App& app, const CompareArguments& arguments) {
    if (app.count("--part") > 0) return RunPart(arguments, PartNumber::Parse(part_), node_local_);
    if (ray_option_->empty()) return RunCompare(arguments);
    ray_.threads = arguments.threads;
    ray_.arguments = TaskWords(app, arguments.options);
    return RunOnRay(arguments, ray_);
  }

 private:
  static constexpr const char* kGroup = "Clusters";

  static std::vector<std::string> TaskWords(const CLI::App& app, const CompareOptions& options) {
    std::vector<std::string> words;
    for (const CLI::Option* option : app.get_options()) {
      const std::string flag = option->get_name();
      if (!option->nonpositional() || option->get_group() == kGroup || flag == "--output" || flag == "--threads")
        continue;
      for (const std::string& value : option->results()) {
        words.push_back(value.empty() ? flag : Format("{}={}", flag, value));
        if (value.empty()) words.emplace_back();
      }
    }
    words.insert(words.end(), {"--", options.target, options.golden});
    return words;
  }

  std::string part_;
  bool node_local_ = false;
  RayOptions ray_;
  CLI::Option* ray_option_;
};

void ReadOptionsOf(const CLI::App& app, CompareArguments& arguments) {
  for (const Option& option : Options()) {
    if (const CLI::Option* given = app.get_option_no_throw(option.Flag()))
      arguments.given.emplace(option.name, given->results());
  }
  ApplyOptions(arguments.given, arguments.options);
}

int ParseCompare(std::span<const std::string> words) {
  CompareArguments arguments;
  CLI::App app("Compare two runs of a neural network, and name the operator that introduces the error.", "opdiff");
  app.footer(std::string(kCompareFooter));
  app.set_version_flag("--version", Format("opdiff {} ({} kernel)", Version(), KernelName()),
                       "Print the version and exit");
  AddPath(app, "TARGET", arguments.options.target, "The run under test")->required();
  AddPath(app, "GOLDEN", arguments.options.golden, "The run that is trusted")->required();
  AddOutputOptions(app, arguments.output, arguments.threads);
  for (const Option& option : Options()) AddOption(app, option);
  ClusterOptions cluster(app);
  if (words.empty()) {
    std::fputs(app.help().c_str(), stderr);
    return kExitTrouble;
  }
  if (!Parse(app, WithRayAddress(words))) return kExitSame;
  if (arguments.options.golden.empty())
    Fail("GOLDEN is empty; give a path, or use opdiff check for a run without a golden");
  ReadOptionsOf(app, arguments);
  return cluster.Run(app, arguments);
}

int ParseCheck(std::span<const std::string> words) {
  CompareArguments arguments;
  CLI::App app("Check one dump without a golden: its kernels, its replicas, and where NaN or an overflow first arises.",
               "opdiff check");
  app.footer("The exit status is the main command's.\n\nExample:\n  opdiff check npu_dump -o out");
  AddPath(app, "DUMP", arguments.options.target, "A recording, or a dump of msprobe")->required();
  AddOutputOptions(app, arguments.output, arguments.threads);
  for (const Option& option : Options()) {
    if ((option.uses & kForCheck) != 0) AddOption(app, option);
  }
  if (!Parse(app, words)) return kExitSame;
  ReadOptionsOf(app, arguments);
  return RunCompare(arguments);
}

int ParseMerge(std::span<const std::string> words) {
  MergeArguments arguments;
  std::vector<std::string> paths;
  CLI::App app("Give the verdict and the reports from the parts that --part saved, without the dumps.", "opdiff merge");
  app.footer("The exit status is the main command's.\n\nExample:\n  opdiff merge parts -o out");
  app.add_option("PARTS", paths, "Parts, or folders of them")->type_name("")->required();
  AddOutputOptions(app, arguments.output, arguments.threads);
  if (!Parse(app, words)) return kExitSame;
  arguments.parts.assign(paths.begin(), paths.end());
  return RunMerge(arguments);
}

int ParseShow(std::span<const std::string> words) {
  ShowArguments arguments;
  CLI::App app("List the tensors of a file, a folder or a dump.", "opdiff show");
  app.footer("Examples:\n  opdiff show model.safetensors\n  opdiff show output.pt --json --values");
  AddPath(app, "PATH", arguments.path, "What to list")->required();
  app.add_flag("--json", arguments.json, "Print JSON");
  app.add_flag("--values", arguments.values, "Add the first values; with --json, all of them");
  return Parse(app, words) ? RunShow(arguments) : kExitSame;
}

int ParseConvert(std::span<const std::string> words) {
  ConvertArguments arguments;
  std::string format = "npy";
  CLI::App app("Write the tensors of a file, a folder or a dump in a plain format.", "opdiff convert");
  app.footer(
      "Examples:\n  opdiff convert dump/step0/rank0 -o arrays\n  opdiff convert model.pt -o out --format safetensors");
  AddPath(app, "PATH", arguments.path, "What to convert")->required();
  AddPath(app, "-o,--output", arguments.output, "Where to write")->type_name("DIR")->required();
  app.add_option("--format", format, "npy (a file for each tensor; the default) or safetensors")
      ->check(CLI::IsMember({"npy", "safetensors"}).description(""))
      ->type_name("NAME");
  if (!Parse(app, words)) return kExitSame;
  arguments.safetensors = format == "safetensors";
  return RunConvert(arguments);
}

}  // namespace

int RunOpdiff(std::span<const std::string> words) {
  const std::string_view command = words.empty() ? std::string_view() : words[0];
  if (command == "msprobe") return RunMsprobe(words.subspan(1));
  if (command == "msaccucmp") return RunMsaccucmp(words.subspan(1));
  if (command == "merge") return ParseMerge(words.subspan(1));
  if (command == "check") return ParseCheck(words.subspan(1));
  if (command == "show") return ParseShow(words.subspan(1));
  if (command == "convert") return ParseConvert(words.subspan(1));
  return ParseCompare(command == "compare" ? words.subspan(1) : words);
}

}  // namespace opdiff
