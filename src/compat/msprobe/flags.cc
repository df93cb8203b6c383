#include "compat/msprobe/flags.h"

#include <algorithm>
#include <set>

#include "base/environment.h"
#include "base/format.h"
#include "base/text.h"
#include "compare/ranges.h"
#include "compat/given_flags.h"
#include "compat/msaccucmp/flags.h"
#include "compat/msprobe/consistent.h"
#include "formats/text/json_members.h"
#include "formats/text/yaml.h"
#include "opdiff/version.h"

namespace opdiff::msprobe {
namespace {

// Only these releases have an edition's columns and rows. Those from 1.2 to 8.1 are each somewhere in between.
constexpr std::pair<std::string_view, Edition> kVersions[] = {
    {"1.0", Edition::k1},          {"1.0.4", Edition::k1}, {"1.1", Edition::k1},   {"1.1.0", Edition::k1},
    {"1.1.1", Edition::k1},        {"8", Edition::k8},     {"8.2", Edition::k8},   {"8.2.0", Edition::k8},
    {"8.2.1", Edition::k8},        {"8.3", Edition::k8},   {"8.3.0", Edition::k8}, {"8.3.1", Edition::k8},
    {"8.3.2", Edition::k8},        {"8.3.3", Edition::k8}, {"26", Edition::k26},   {"26.2", Edition::k26},
    {kNewestRelease, Edition::k26}};

constexpr std::string_view kExample = R"({"npu_path": "TARGET", "bench_path": "GOLDEN"})";

// Null, false, "" and [] are what templates hold for a key that is not used.
bool IsUnset(const JsonNode& member) {
  if (member.IsArray()) return member.descendants == 0;
  return member.Is(JsonType::kNull) || (member.Is(JsonType::kBool) && member.leaf.integer == 0) ||
         (member.Is(JsonType::kString) && member.leaf.text.empty());
}

Path PathIn(const Path& file, const JsonNode& member) {
  if (IsUnset(member)) return {};
  if (!member.Is(JsonType::kString) || Contains(member.leaf.text, {"\0", 1})) {
    Fail("{}: \"{}\" is not a path; give one path, in double quotes", file.native(), member.key);
  }
  return member.leaf.text;
}

bool SwitchIn(const Path& file, const JsonNode& member) {
  const std::string word = Keyword(member.leaf.text);
  if (IsUnset(member) || word == "false" || word == "0") return false;
  if (member.Is(JsonType::kBool) || word == "true" || word == "1") return true;
  Fail("{}: \"{}\" is neither true nor false; write one of these", file.native(), member.key);
}

void Apply(const Path& file, std::string_view key, const JsonNode& member, CompareFlags& flags) {
  if (key == "npu_path" || key == "npu_json_path") {
    flags.target = PathIn(file, member);
  } else if (key == "bench_path" || key == "bench_json_path") {
    flags.golden = PathIn(file, member);
  } else if (key == "stack_path" || key == "stack_json_path") {
    flags.stack_file = PathIn(file, member);
  } else if (key == "is_print_compare_log") {
    flags.tensor_log = flags.tensor_log || SwitchIn(file, member);
  } else if (key != "rank_id" && key != "step_id" && key != "common") {
    flags.warnings.push_back(
        Format("{}: \"{}\" is ignored; the keys are npu_path, bench_path, stack_path and is_print_compare_log",
               file.native(), Printable(member.key, 80)));
  } else if (key == "common" ? SwitchIn(file, member) : !IsUnset(member)) {
    Fail("{}: \"{}\" is not supported; {}", file.native(), member.key,
         key == "common" ? "to compare folders of tensor files, run: opdiff TARGET GOLDEN"
                         : "for static-graph kernel dumps, run: msprobe compare -tp TARGET -gp GOLDEN --rank LIST");
  }
}

// Sets what the compare.json of the older command line says. Relative paths start from the working folder, as there.
// Throws Error for a mistake, and for a key that selects a mode that is not built.
void ReadCompareJson(const Path& path, CompareFlags& flags) {
  std::set<std::string> keys;
  const auto visit = [&](const JsonNode& member) {
    const std::string key = Keyword(member.key);
    if (!keys.insert(key).second) {
      Fail("{}: \"{}\" is given twice; keep one", path.native(), Printable(member.key, 80));
    }
    Apply(path, key, member, flags);
  };
  constexpr uint64_t kMaxBytes = 1 << 20;
  const File file(path);
  if (file.size_bytes() > kMaxBytes) {
    Fail("{}: is too large for a compare.json; -i takes a file such as {}", path.native(), kExample);
  }
  if (const auto fault = ReadJsonMembers(file, {.member = visit})) {
    Fail("{}: {}; write it as {}, with / in paths, no comments and no comma at the end", path.native(), fault->what,
         kExample);
  }
  if (flags.target.empty() || flags.golden.empty()) {
    Fail("{}: \"{}\" is missing; -i takes a file such as {}", path.native(),
         flags.target.empty() ? "npu_path" : "bench_path", kExample);
  }
}

// The command lines that have a flag, as bits.
enum Syntax : uint16_t {
  kNewer = 1,
  kOlder = 2,
  kBoth = kNewer | kOlder,
  kMerge = 4,
  kBeforeCommand = 8,
  kOfflineData = 16,
  kOfflineModel = 32,
  kParse = 64,
  kOverflowCheck = 128,
  kCompiled = 256,  // -m torchair and -m atb.
  kStaticGraph = 512,
  kKernels = kCompiled | kStaticGraph,
};

constexpr Flag kFlags[] = {
    {"-tp", "--target_path", Takes::kValue, kNewer | kOfflineData | kKernels},
    {"-gp", "--golden_path", Takes::kValue, kNewer | kOfflineData | kKernels},
    {"-m", "--mode", Takes::kValue, kNewer | kOfflineData | kKernels},
    {"-o", "--output_path", Takes::kOptionalValue, kBoth | kOfflineData | kParse | kKernels, kDefaultOutput},
    {"", "--threads", Takes::kValue, kBoth | kOfflineData | kParse | kKernels},
    {"", "--xlsx", Takes::kNothing, kBoth | kStaticGraph},
    {"-fm", "--fuzzy_match", Takes::kNothing, kBoth},
    {"-dm", "--data_mapping", Takes::kValue, kBoth},
    {"-cm", "--cell_mapping", Takes::kOptionalValue, kBoth},
    {"-am", "--api_mapping", Takes::kOptionalValue, kBoth},
    {"-lm", "--layer_mapping", Takes::kOptionalValue, kBoth},
    {"-da", "--diff_analyze", Takes::kNothing, kBoth},
    {"-tensor_log", "--is_print_compare_log", Takes::kNothing, kBoth},
    {"", "--config", Takes::kValueOrEmpty, kBoth},
    {"-f", "--framework", Takes::kValue, kBeforeCommand},
    {"-V", "--version", Takes::kNothing, kBeforeCommand},
    {"-i", "--input_path", Takes::kValue, kOlder},
    {"-f", "--fuzzy_match", Takes::kNothing, kOlder},
    {"-s", "--stack_mode", Takes::kNothing, kOlder},
    {"-c", "--compare_only", Takes::kNothing, kOlder},
    {"-hl", "--highlight", Takes::kNothing, kOlder},
    {"", "--msprobe_version", Takes::kValue, kBoth},
    {"-i", "--input_dir", Takes::kValue, kMerge},
    {"-o", "--output_dir", Takes::kOptionalValue, kMerge, kDefaultOutput},
    {"-config", "--config-path", Takes::kValue, kMerge},
    {"-i", "--input_path", Takes::kValue, kOverflowCheck},
    {"-o", "--output_path", Takes::kOptionalValue, kOverflowCheck, kDefaultOutput},
    {"", "--consistent_check", Takes::kNothing, kNewer},
    {"", "--backend", Takes::kValueOrEmpty, kNewer},
    {"", "--rank", Takes::kValue, kStaticGraph},
    {"", "--step", Takes::kValue, kStaticGraph},
    {"-fr", "--fusion_rule_file", Takes::kValueOrEmpty, kOfflineData},
    {"-qfr", "--quant_fusion_rule_file", Takes::kValueOrEmpty, kOfflineData},
    {"-cfr", "--close_fusion_rule_file", Takes::kValueOrEmpty, kOfflineData},
    {"-d", "--dump_path", Takes::kValue, kParse},
    {"-t", "--type", Takes::kValue, kParse},
    // Known here only to say where they belong.
    {"", "--input_data", Takes::kValue, kOfflineModel},
    {"", "--input_shape", Takes::kValue, kOfflineModel},
    {"", "--output_size", Takes::kValue, kOfflineModel},
    {"", "--dym_shape_range", Takes::kValue, kOfflineModel},
    {"-ofs", "--onnx_fusion_switch", Takes::kValue, kOfflineModel},
};

constexpr FlagSet FlagsOf(unsigned syntax) { return {kFlags, syntax}; }

Given CompareWords(std::span<const std::string> words, Syntax syntax) {
  const auto explain = [syntax](const std::string& name) {
    const auto belongs_to = [&](unsigned other) { return FlagsOf(other).Find(name) != nullptr; };
    if (syntax == kNewer && belongs_to(kOlder)) {
      Fail(
          "msprobe compare: {} is not supported with -tp and -gp; it belongs to: msprobe -f pytorch compare -i "
          "compare.json",
          name);
    }
    if (syntax == kStaticGraph && belongs_to(kNewer))
      Fail("msprobe compare: {} is not supported with --rank and --step; leave it out", name);
    if (syntax == kOlder && belongs_to(kNewer | kStaticGraph)) {
      Fail("msprobe compare: {} is not supported with -i; give either -i compare.json, or -tp TARGET -gp GOLDEN", name);
    }
    if (belongs_to(kNewer | kStaticGraph | kOfflineData | kOfflineModel)) {
      Fail("msprobe compare: {} is not supported in this mode; it belongs to -m {}", name,
           belongs_to(kNewer | kStaticGraph) ? "auto" : (belongs_to(kOfflineData) ? "offline_data" : "offline_model"));
    }
  };
  return {"msprobe compare", FlagsOf(syntax), words, explain};
}

std::optional<Edition> EditionOf(const Given& given) {
  return ChosenEdition(given.Find("--msprobe_version"), "msprobe compare: --msprobe_version ");
}

std::vector<std::string> IdleFlagWarnings(const Given& given) {
  std::vector<std::string> warnings;
  if (!given.Has("--diff_analyze")) return warnings;
  for (const std::string_view name : {"--xlsx", "--is_print_compare_log", "--highlight"}) {
    if (!given.Has(name)) continue;
    warnings.push_back(
        Format("{} has no effect, as -da writes no table; run again without -da for one", given.Spelling(name)));
  }
  return warnings;
}

CompareFlags SharedFlags(const Given& given) {
  return {.output = given.Find("--output_path").value_or(kDefaultOutput),
          .threads = given.Threads(),
          .fuzzy = given.Has("--fuzzy_match"),
          .data_mapping = given.Find("--data_mapping"),
          .cell_mapping = given.Find("--cell_mapping"),
          .api_mapping = given.Find("--api_mapping"),
          .layer_mapping = given.Find("--layer_mapping"),
          .diff_analyze = given.Has("--diff_analyze"),
          .right_matmul = given.Find("--config").value_or(""),
          .tensor_log = given.Has("--is_print_compare_log"),
          .warnings = IdleFlagWarnings(given)};
}

CompareFlags NewerFlags(const Given& given) {
  if (const std::string mode = given.Find("--mode").value_or("auto"); mode != "auto") {
    Fail("msprobe compare: -m {} is not supported; give -m auto, torchair, atb, offline_data or offline_model", mode);
  }
  // The variable may be set for scripts that use the older command line, so here its value is only checked.
  if (EditionOf(given) != Edition::k26)
    given.Refuse({"--msprobe_version"}, "names a version that has no -tp and -gp, but reads -i compare.json");
  CompareFlags flags = SharedFlags(given);
  flags.target = given.Required("--target_path", "both -tp TARGET and -gp GOLDEN");
  flags.golden = given.Required("--golden_path", "both -tp TARGET and -gp GOLDEN");
  flags.xlsx = given.Has("--xlsx") || XlsxByDefault();
  ReadConsistentCheck(given, flags);
  return flags;
}

CompareFlags OlderFlags(const Given& given) {
  CompareFlags flags = SharedFlags(given);
  const Edition edition = EditionOf(given).value_or(Edition::k8);
  if (edition == Edition::k26) {
    Fail("msprobe compare: {} names version 26, which reads no compare.json; give 1.1 or 8, or use -tp and -gp",
         given.Has("--msprobe_version") ? "--msprobe_version" : "OPDIFF_MSPROBE_VERSION");
  }
  ReadCompareJson(given.Required("--input_path", "-i compare.json"), flags);
  FollowOlderEdition(edition, {given.Has("--stack_mode"), !given.Has("--compare_only"), given.Has("--highlight")},
                     flags);
  return flags;
}

msaccucmp::CompareFlags OfflineDataFlags(const Given& given) {
  return {.target = given.Required("--target_path", "both -tp TARGET and -gp GOLDEN"),
          .golden = given.Required("--golden_path", "both -tp TARGET and -gp GOLDEN"),
          .output = given.Find("--output_path").value_or(kDefaultOutput),
          .graphs = msaccucmp::GraphsOf(given),
          .algorithms = msaccucmp::AllAlgorithms(),
          .threads = given.Threads()};
}

Ranges RangesOf(const Given& given, std::string_view name) try {
  return given.Has(name) ? ParseRanges(given.Find(name).value_or("")) : Ranges();
} catch (const Error& error) {
  Fail("msprobe compare: {}: {}", name, error.what());
}

KernelFlags KernelFlagsOf(const Given& given, KernelFlags::Mode mode) {
  return {.mode = mode,
          .target = given.Required("--target_path", "both -tp TARGET and -gp GOLDEN"),
          .golden = given.Required("--golden_path", "both -tp TARGET and -gp GOLDEN"),
          .output = given.Find("--output_path").value_or(kDefaultOutput),
          .threads = given.Threads(),
          .ranks = RangesOf(given, "--rank"),
          .steps = RangesOf(given, "--step"),
          .xlsx = given.Has("--xlsx") || XlsxByDefault()};
}

msaccucmp::ConvertFlags ParseCommandFlags(const Given& given) {
  const std::string type = given.Find("--type").value_or("pt");
  if (type != "npy" && type != "pt") Fail("msprobe parse: -t {} names no type; give npy or pt", type);
  return {.dumps = given.Required("--dump_path", "-d with a dump file or a folder of them"),
          .output = given.Find("--output_path").value_or(kDefaultOutput),
          .type = type == "npy" ? msaccucmp::FileType::kNpy : msaccucmp::FileType::kPt,
          .threads = given.Threads()};
}

MergeFlags MergeFlagsOf(const Given& given) {
  constexpr std::string_view kUsage = "all of -i DIR -o DIR -config FILE";
  return {given.Required("--input_dir", kUsage), given.Required("--output_dir", kUsage),
          given.Required("--config-path", kUsage)};
}

// How many words stand before the command.
size_t CountLeadingFlags(std::span<const std::string> words) {
  size_t count = 0;
  while (count < words.size() && words[count].starts_with('-')) {
    const Flag* flag = FlagsOf(kBeforeCommand).Find(words[count]);
    count += flag != nullptr && flag->takes == Takes::kValue ? 2 : 1;
  }
  return std::min(count, words.size());
}

// The dumps say which framework wrote them, so the name is only checked.
void CheckFramework(const std::string& framework) {
  if (framework != "pytorch" && framework != "mindspore") {
    Fail("msprobe: -f {} is not supported; give -f pytorch or -f mindspore", framework);
  }
}

Command CompareCommand(std::span<const std::string> words, bool names_framework) {
  const std::optional<std::string> mode = FlagsOf(kNewer).Peek(words, "--mode");
  if (mode == "offline_model") return OfflineWords{{words.begin(), words.end()}};
  if (mode == "offline_data") return OfflineDataFlags(CompareWords(words, kOfflineData));
  if (mode == "torchair") return KernelFlagsOf(CompareWords(words, kCompiled), KernelFlags::Mode::kTorchAir);
  if (mode == "atb") return KernelFlagsOf(CompareWords(words, kCompiled), KernelFlags::Mode::kAtb);
  const FlagSet both = FlagsOf(kBoth);
  if (both.Peek(words, "--input_path") || (names_framework && !both.Peek(words, "--target_path"))) {
    return OlderFlags(CompareWords(words, kOlder));
  }
  const FlagSet any = FlagsOf(kNewer | kStaticGraph);
  if (mode.value_or("auto") == "auto" && (any.Peek(words, "--rank") || any.Peek(words, "--step")))
    return KernelFlagsOf(CompareWords(words, kStaticGraph), KernelFlags::Mode::kStaticGraph);
  return NewerFlags(CompareWords(words, kNewer));
}

}  // namespace

std::optional<Edition> ChosenEdition(const std::optional<std::string>& given, std::string_view label) {
  const std::string version = given.value_or(Environment("OPDIFF_MSPROBE_VERSION"));
  if (!given && version.empty()) return std::nullopt;
  const auto* found = std::ranges::find(kVersions, version, &std::pair<std::string_view, Edition>::first);
  if (found != std::end(kVersions)) return found->second;
  Fail("{}{} names no version whose tables opdiff writes; give 1.1, 8 (for 8.2 and 8.3) or 26",
       given ? label : "OPDIFF_MSPROBE_VERSION=", Printable(version, 40));
}

bool XlsxByDefault() {
  const std::string format = Environment("OPDIFF_MSPROBE_FORMAT");
  if (Lowercase(format) == "xlsx") return true;
  if (format.empty() || Lowercase(format) == "csv") return false;
  Fail("OPDIFF_MSPROBE_FORMAT={} names no format; set it to xlsx or csv", format);
}

void FollowOlderEdition(Edition edition, const OlderSwitches& switches, CompareFlags& flags) {
  // Each of a folder's ranks has its own stack file.
  if (IsFolder(flags.target)) flags.stack_file.clear();
  const bool oldest = edition == Edition::k1;
  flags.edition = edition;
  flags.xlsx = true;
  flags.stack_column = switches.stack_mode || (!oldest && flags.stack_file.empty());
  flags.advisor = switches.advisor;
  flags.highlight = switches.highlight || oldest;
}

Command ParseFlags(std::span<const std::string> arguments) {
  if (AsksForHelp(arguments)) return {};
  const size_t count = CountLeadingFlags(arguments);
  const Given leading("msprobe", FlagsOf(kBeforeCommand), arguments.first(count));
  if (leading.Has("--version")) return VersionRequest{};
  const std::optional<std::string> framework = leading.Find("--framework");
  if (framework) CheckFramework(*framework);
  arguments = arguments.subspan(count);
  if (arguments.empty()) Fail("msprobe: a command is missing; try: msprobe compare -tp TARGET -gp GOLDEN -o DIR");
  const std::span<const std::string> words = arguments.subspan(1);
  if (arguments[0] == "compare") return CompareCommand(words, framework.has_value());
  if (arguments[0] == "merge_result") return MergeFlagsOf(Given("msprobe merge_result", FlagsOf(kMerge), words));
  if (arguments[0] == "overflow_check") {
    const Given given("msprobe overflow_check", FlagsOf(kOverflowCheck), words);
    return OverflowCheckFlags{given.Required("--input_path", "-i STEP"),
                              given.Find("--output_path").value_or(kDefaultOutput)};
  }
  if (arguments[0] == "parse") return ParseCommandFlags(Given("msprobe parse", FlagsOf(kParse), words));
  if (arguments[0] == "offline_dump") return OfflineWords{{words.begin(), words.end()}, true};
  Fail(
      "msprobe: {} is not supported; opdiff offers compare, merge_result, overflow_check, parse and offline_dump; see "
      "opdiff msprobe "
      "--help",
      arguments[0]);
}

// Scripts take the second word for the version.
std::string VersionText() { return Format("msprobe {} (imitated by opdiff {})\n", kNewestRelease, Version()); }

std::string_view Help() {
  return R"(Write msprobe's comparison tables for two dumps or two models.

Usage: opdiff msprobe compare -tp TARGET -gp GOLDEN [OPTIONS]
       opdiff msprobe -f pytorch|mindspore compare -i compare.json [OPTIONS]
       opdiff msprobe merge_result -i DIR -o DIR -config FILE
       opdiff msprobe overflow_check -i STEP [-o DIR]
       opdiff msprobe compare -m torchair|atb -tp TARGET -gp GOLDEN [-o DIR]
       opdiff msprobe compare -m offline_data|offline_model -tp TARGET -gp GOLDEN [OPTIONS]
       opdiff msprobe parse -d PATH [-t npy|pt] [-o DIR]
       opdiff msprobe offline_dump --model_path MODEL [OPTIONS]
       opdiff msprobe -V|--version

compare, for PyTorch and MindSpore dumps:
  -tp, --target_path PATH      The dump under test: its root, a step, a rank folder or the JSON file
  -gp, --golden_path PATH      The dump that is trusted
  -o,  --output_path [DIR]     Where the tables go (default: output)
       --xlsx                  Write XLSX, not CSV; OPDIFF_MSPROBE_FORMAT=xlsx makes this the default
  -fm, --fuzzy_match           Pair operators whatever their call numbers
  -dm, --data_mapping FILE     Pair rows as the file lists them
  -cm, --cell_mapping [FILE]   Rename the target's modules
  -am, --api_mapping [FILE]    Rename the target's APIs, from MindSpore's to PyTorch's
  -lm, --layer_mapping [FILE]  Pair operators by their place in the model
  -da, --diff_analyze          Find the first difference within and across ranks; writes JSON
  -tensor_log                  Print each row's metrics
       --config FILE           Multiply the listed tensors by matrices first
       --consistent_check      Pair a trainer's modules (-tp) with an inference engine's (-gp)
       --backend NAME          That trainer: fsdp or megatron
  -m,  --mode MODE             auto (the default), torchair, atb, or one of the two below
       --threads N             Default: all cores

compare, for the kernel dumps of MindSpore's static graph (with -o and --xlsx):
       --rank LIST             The ranks, such as 0,1
       --step LIST             The iterations (default: all)

compare, as up to msprobe 8.x (always XLSX):
  -i,  --input_path FILE       {"npu_path": "TARGET", "bench_path": "GOLDEN"}
  -s,  --stack_mode            Show the call stacks
  -c,  --compare_only          Write no advisor's file
  -f                           The same as -fm
  -hl, --highlight             Colour suspect rows red or yellow
       --msprobe_version V     Whose tables: 1.1, or 8 for 8.2 and 8.3 (default: OPDIFF_MSPROBE_VERSION, else 8)

merge_result sets the tables of several ranks side by side:
  -i,  --input_dir DIR         Holds compare_result_rankN_TIME.csv or .xlsx
  -o,  --output_dir DIR        Where the workbook goes
  -config FILE                 YAML with the lists api and compare_index

overflow_check finds where NaN or infinity first arises, within and across ranks:
  -i,  --input_path DIR        One step of a dump
  -o,  --output_path [DIR]     Where the JSON goes (default: output)

compare -m offline_data, for folders of Ascend operator dumps (opdiff msaccucmp has more):
  -fr,  --fusion_rule_file FILE        The target's graph: its .om file, or atc's JSON
  -qfr, --quant_fusion_rule_file FILE  Maps a quantized model to its original
  -cfr, --close_fusion_rule_file FILE  The graph of a golden built with fusion off

compare -m offline_model runs two models, and offline_dump one:
       --input_data FILES      Inputs, between commas (default: random ones)
       --input_shape SHAPES    Such as "x:1,3,224,224;mask:1,128"
       --dym_shape_range R     Compare at each shape of a range
       --output_size SIZES     In bytes, for an .om with dynamic outputs
  -ofs, --onnx_fusion_switch   True or False: whether ONNX Runtime may fuse
       --rank N                The device that runs an .om
       --seed N                For the random inputs

parse writes the tensors of Ascend operator dumps as files:
  -d,  --dump_path PATH        A dump file, or a folder of them
  -t,  --type npy|pt           Default: pt
  -o,  --output_path [DIR]     Default: output

Exit status: 0 if the command ran, whatever it found; 1 if any of it failed.

Example:
  opdiff msprobe compare -tp npu_dump/step0 -gp gpu_dump/step0 -o out

Started through a link named msprobe, opdiff acts as this command.
)";
}

}  // namespace opdiff::msprobe
