#include "compat/msprobe/flags.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "compat/given_flags.h"
#include "compat/msaccucmp/compare_flags.h"
#include "compat/msprobe/compare_json.h"
#include "compat/msprobe/editions.h"

namespace opdiff::msprobe {
namespace {

// The command lines that have a flag, as bits.
enum Syntax : uint8_t {
  kNewer = 1,
  kOlder = 2,
  kBoth = kNewer | kOlder,
  kMerge = 4,
  kBeforeCommand = 8,
  kOfflineData = 16,
  kOfflineModel = 32,
  kParse = 64,
};

constexpr Flag kFlags[] = {
    {"-tp", "--target_path", Takes::kValue, kNewer | kOfflineData},
    {"-gp", "--golden_path", Takes::kValue, kNewer | kOfflineData},
    {"-m", "--mode", Takes::kValue, kNewer | kOfflineData},
    {"-o", "--output_path", Takes::kOptionalValue, kBoth | kOfflineData | kParse, kDefaultOutput},
    {"", "--threads", Takes::kValue, kBoth | kOfflineData | kParse},
    {"", "--xlsx", Takes::kNothing, kBoth},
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
    {"", "--rank", Takes::kNotBuilt, kBoth},
    {"", "--step", Takes::kNotBuilt, kBoth},
    {"", "--consistent_check", Takes::kNotBuilt, kBoth},
    {"", "--backend", Takes::kNotBuilt, kBoth},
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
    if (syntax == kOlder && belongs_to(kNewer)) {
      Fail("msprobe compare: {} is not supported with -i; give either -i compare.json, or -tp TARGET -gp GOLDEN", name);
    }
    if (belongs_to(kNewer | kOfflineData | kOfflineModel)) {
      Fail("msprobe compare: {} is not supported in this mode; it belongs to -m {}", name,
           belongs_to(kNewer) ? "auto" : (belongs_to(kOfflineData) ? "offline_data" : "offline_model"));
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
    Fail("msprobe compare: -m {} is not supported; give -m auto, offline_data or offline_model", mode);
  }
  // The variable may be set for scripts that use the older command line, so here its value is only checked.
  if (EditionOf(given) != Edition::k26)
    given.Refuse({"--msprobe_version"}, "names a version that has no -tp and -gp, but reads -i compare.json");
  CompareFlags flags = SharedFlags(given);
  flags.target = given.Required("--target_path", "both -tp TARGET and -gp GOLDEN");
  flags.golden = given.Required("--golden_path", "both -tp TARGET and -gp GOLDEN");
  flags.xlsx = given.Has("--xlsx") || XlsxByDefault();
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
  const FlagSet both = FlagsOf(kBoth);
  if (both.Peek(words, "--input_path") || (names_framework && !both.Peek(words, "--target_path"))) {
    return OlderFlags(CompareWords(words, kOlder));
  }
  return NewerFlags(CompareWords(words, kNewer));
}

}  // namespace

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
  if (arguments[0] == "parse") return ParseCommandFlags(Given("msprobe parse", FlagsOf(kParse), words));
  if (arguments[0] == "offline_dump") return OfflineWords{{words.begin(), words.end()}, true};
  Fail(
      "msprobe: {} is not supported; opdiff offers compare, merge_result, parse and offline_dump; see opdiff msprobe "
      "--help",
      arguments[0]);
}

}  // namespace opdiff::msprobe
