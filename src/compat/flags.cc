#include "compat/flags.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "base/fail.h"
#include "base/text.h"
#include "base/worker_pool.h"
#include "compat/compare_json.h"

namespace opdiff::msprobe {
namespace {

enum class Takes : uint8_t { kNothing, kValue, kOptionalValue, kNotBuilt };

// The command lines that have a flag, as bits.
enum Syntax : uint8_t { kNewer = 1, kOlder = 2, kBoth = kNewer | kOlder, kMerge = 4, kBeforeCommand = 8 };

struct Flag {
  std::string_view short_name;
  std::string_view long_name;
  Takes takes;
  Syntax syntax;
};

constexpr Flag kFlags[] = {
    {"-tp", "--target_path", Takes::kValue, kNewer},
    {"-gp", "--golden_path", Takes::kValue, kNewer},
    {"-m", "--mode", Takes::kValue, kNewer},
    {"-o", "--output_path", Takes::kValue, kBoth},
    {"", "--threads", Takes::kValue, kBoth},
    {"", "--xlsx", Takes::kNothing, kBoth},
    {"-fm", "--fuzzy_match", Takes::kNothing, kBoth},
    {"-dm", "--data_mapping", Takes::kValue, kBoth},
    {"-cm", "--cell_mapping", Takes::kOptionalValue, kBoth},
    {"-am", "--api_mapping", Takes::kOptionalValue, kBoth},
    {"-lm", "--layer_mapping", Takes::kOptionalValue, kBoth},
    {"-da", "--diff_analyze", Takes::kNothing, kBoth},
    {"-tensor_log", "--is_print_compare_log", Takes::kNothing, kBoth},
    {"", "--config", Takes::kValue, kBoth},
    {"-f", "--framework", Takes::kValue, kBeforeCommand},
    {"-i", "--input_path", Takes::kValue, kOlder},
    {"-f", "--fuzzy_match", Takes::kNothing, kOlder},
    {"-s", "--stack_mode", Takes::kNothing, kOlder},
    {"-c", "--compare_only", Takes::kNothing, kOlder},
    {"-hl", "--highlight", Takes::kNothing, kOlder},
    {"", "--msprobe_version", Takes::kValue, kOlder},
    {"-i", "--input_dir", Takes::kValue, kMerge},
    {"-o", "--output_dir", Takes::kValue, kMerge},
    {"-config", "--config-path", Takes::kValue, kMerge},
    {"", "--rank", Takes::kNotBuilt, kBoth},
    {"", "--step", Takes::kNotBuilt, kBoth},
    {"", "--consistent_check", Takes::kNotBuilt, kBoth},
    {"", "--backend", Takes::kNotBuilt, kBoth},
    {"-fr", "--fusion_rule_file", Takes::kNotBuilt, kNewer},
    {"-qfr", "--quant_fusion_rule_file", Takes::kNotBuilt, kNewer},
    {"-cfr", "--close_fusion_rule_file", Takes::kNotBuilt, kNewer},
    {"", "--input_data", Takes::kNotBuilt, kNewer},
    {"", "--input_shape", Takes::kNotBuilt, kNewer},
    {"", "--output_size", Takes::kNotBuilt, kNewer},
    {"", "--dym_shape_range", Takes::kNotBuilt, kNewer},
    {"-ofs", "--onnx_fusion_switch", Takes::kNotBuilt, kNewer},
};

// Like Python's argparse, this accepts the start of a long name where only one flag has it.
const Flag* FindFlag(std::string_view name, Syntax syntax) {
  std::map<std::string_view, const Flag*> started;
  for (const Flag& flag : kFlags) {
    if ((flag.syntax & syntax) == 0) continue;
    if (!name.empty() && (name == flag.short_name || name == flag.long_name)) return &flag;
    if (name.size() > 2 && name.starts_with("--") && flag.long_name.starts_with(name)) started[flag.long_name] = &flag;
  }
  return started.size() == 1 ? started.begin()->second : nullptr;
}

std::string NameIn(const std::string& word) { return word.starts_with('-') ? word.substr(0, word.find('=')) : word; }

// The flags of one command line, by their long names. The last of a name counts, but no file of pairings or matrices is
// dropped that way.
class Given {
 public:
  Given(std::string_view command, std::span<const std::string> words, Syntax syntax) : command_(command) {
    while (!words.empty()) words = words.subspan(Take(words, syntax));
  }

  bool Has(std::string_view name) const { return values_.contains(name); }
  std::optional<std::string> Find(std::string_view name) const {
    return Has(name) ? std::optional(values_.at(name)) : std::nullopt;
  }
  std::string Required(std::string_view name, std::string_view usage) const {
    if (!Has(name)) Fail("{}: {} is missing; give {}", command_, FindFlag(name, kAny)->short_name, usage);
    return values_.at(name);
  }

 private:
  static constexpr auto kAny = static_cast<Syntax>(kBoth | kMerge);

  // Returns how many words the first flag takes up.
  size_t Take(std::span<const std::string> words, Syntax syntax) {
    const std::string name = NameIn(words[0]);
    const Flag* flag = FindFlag(name, syntax);
    if (flag == nullptr) Reject(name, syntax);
    if (flag->takes == Takes::kNotBuilt) {
      Fail("{}: {}{} is not supported; leave it out, or use msprobe itself for this", command_, name,
           name == flag->long_name ? "" : Format(" ({})", flag->long_name));
    }
    if (Has(flag->long_name) && (flag->long_name.ends_with("_mapping") || flag->long_name == "--config")) {
      Fail("{}: {} is given twice; put all the entries in one file", command_, name);
    }
    const bool attached = name.size() < words[0].size();
    if (attached && flag->takes == Takes::kNothing) Fail("{}: {} takes no value; write it alone", command_, name);
    const bool follows = !attached && flag->takes != Takes::kNothing && words.size() > 1 && !words[1].starts_with('-');
    const std::string& value = values_[flag->long_name] =
        attached ? words[0].substr(name.size() + 1) : (follows ? words[1] : "");
    // An empty word is an unset variable in a script, and must not pass for a flag without a file.
    if (value.empty() && (flag->takes == Takes::kValue || attached || follows)) {
      Fail("{}: {} needs a value after it", command_, name);
    }
    return follows ? 2 : 1;
  }

  [[noreturn]] void Reject(const std::string& name, Syntax syntax) const {
    if (syntax == kNewer && FindFlag(name, kOlder) != nullptr) {
      Fail("{}: {} is not supported with -tp and -gp; it belongs to: msprobe -f pytorch compare -i compare.json",
           command_, name);
    }
    if (syntax == kOlder && FindFlag(name, kNewer) != nullptr) {
      Fail("{}: {} is not supported with -i; give either -i compare.json, or -tp TARGET -gp GOLDEN", command_, name);
    }
    Fail("{}: unknown argument '{}'; see opdiff msprobe --help", command_, name);
  }

  std::string_view command_;
  std::map<std::string_view, std::string> values_;
};

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool XlsxByDefault() {
  const std::string format = Environment("OPDIFF_MSPROBE_FORMAT");
  if (Lowercase(format) == "xlsx") return true;
  if (format.empty() || Lowercase(format) == "csv") return false;
  Fail("OPDIFF_MSPROBE_FORMAT={} names no format; set it to xlsx or csv", format);
}

Edition OlderEdition(const Given& given) {
  const std::string version = given.Find("--msprobe_version").value_or(Environment("OPDIFF_MSPROBE_VERSION"));
  const auto is = [&](std::string_view start) { return (version + '.').starts_with(start); };
  if (version.empty() || is("8.")) return Edition::k8;
  if (is("1.0.") || is("1.1.")) return Edition::k1;
  Fail("{}{} names no version whose tables opdiff writes from a compare.json; give 1.1 or 8",
       given.Has("--msprobe_version") ? "msprobe compare: --msprobe_version " : "OPDIFF_MSPROBE_VERSION=", version);
}

size_t Threads(const Given& given) {
  const std::optional<std::string> text = given.Find("--threads");
  if (!text) return 0;
  const int64_t threads = ParseCount(*text).value_or(0);
  if (threads < 1 || threads > static_cast<int64_t>(kMaxThreads)) {
    Fail("msprobe compare: --threads {} is not a number from 1 to {}", *text, kMaxThreads);
  }
  return static_cast<size_t>(threads);
}

std::vector<std::string> IdleFlagWarnings(const Given& given) {
  std::vector<std::string> warnings;
  if (!given.Has("--diff_analyze")) return warnings;
  for (const std::string_view name : {"--xlsx", "--is_print_compare_log", "--highlight"}) {
    if (!given.Has(name)) continue;
    const std::string_view short_name = FindFlag(name, kBoth)->short_name;
    warnings.push_back(Format("{} has no effect, as -da writes no table; run again without -da for one",
                              short_name.empty() ? name : short_name));
  }
  return warnings;
}

CompareFlags SharedFlags(const Given& given) {
  return {.output = given.Find("--output_path").value_or("output"),
          .threads = Threads(given),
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
    Fail("msprobe compare: -m {} is not supported; only -m auto, for PyTorch and MindSpore dumps, is", mode);
  }
  CompareFlags flags = SharedFlags(given);
  flags.target = given.Required("--target_path", "both -tp TARGET and -gp GOLDEN");
  flags.golden = given.Required("--golden_path", "both -tp TARGET and -gp GOLDEN");
  flags.xlsx = given.Has("--xlsx") || XlsxByDefault();
  return flags;
}

CompareFlags OlderFlags(const Given& given) {
  CompareFlags flags = SharedFlags(given);
  flags.edition = OlderEdition(given);
  ReadCompareJson(given.Required("--input_path", "-i compare.json"), flags);
  // Each of a folder's ranks has its own stack file.
  if (IsFolder(flags.target)) flags.stack_file.clear();
  const bool oldest = flags.edition == Edition::k1;
  flags.xlsx = true;
  flags.stack_column = given.Has("--stack_mode") || (!oldest && flags.stack_file.empty());
  flags.advisor = !given.Has("--compare_only");
  flags.highlight = given.Has("--highlight") || oldest;
  return flags;
}

MergeFlags MergeFlagsOf(const Given& given) {
  constexpr std::string_view kUsage = "all of -i DIR -o DIR -config FILE";
  return {given.Required("--input_dir", kUsage), given.Required("--output_dir", kUsage),
          given.Required("--config-path", kUsage)};
}

// The dumps say which framework wrote them, so the name is only checked.
void CheckFramework(std::span<const std::string> words) {
  const std::string framework = Given("msprobe", words, kBeforeCommand).Find("--framework").value_or("");
  if (framework != "pytorch" && framework != "mindspore") {
    Fail("msprobe: -f {} is not supported; give -f pytorch or -f mindspore", framework);
  }
}

bool HasFlag(std::span<const std::string> words, Syntax syntax, std::string_view long_name) {
  return std::any_of(words.begin(), words.end(), [&](const std::string& word) {
    const Flag* flag = FindFlag(NameIn(word), syntax);
    return flag != nullptr && flag->long_name == long_name;
  });
}

}  // namespace

std::variant<std::monostate, CompareFlags, MergeFlags> ParseFlags(std::span<const std::string> arguments) {
  if (std::any_of(arguments.begin(), arguments.end(),
                  [](const auto& word) { return word == "-h" || word == "--help"; })) {
    return {};
  }
  const bool names_framework = !arguments.empty() && HasFlag(arguments.first(1), kBeforeCommand, "--framework");
  if (names_framework) {
    const size_t count = std::min<size_t>(arguments.size(), Contains(arguments[0], "=") ? 1 : 2);
    CheckFramework(arguments.first(count));
    arguments = arguments.subspan(count);
  }
  if (arguments.empty()) Fail("msprobe: a command is missing; try: msprobe compare -tp TARGET -gp GOLDEN -o DIR");
  const std::span<const std::string> words = arguments.subspan(1);
  if (arguments[0] == "merge_result") return MergeFlagsOf(Given("msprobe merge_result", words, kMerge));
  if (arguments[0] != "compare") {
    Fail("msprobe: {} is not supported; opdiff offers compare and merge_result; see opdiff msprobe --help",
         arguments[0]);
  }
  if (HasFlag(words, kBoth, "--input_path") || (names_framework && !HasFlag(words, kBoth, "--target_path"))) {
    return OlderFlags(Given("msprobe compare", words, kOlder));
  }
  return NewerFlags(Given("msprobe compare", words, kNewer));
}

}  // namespace opdiff::msprobe
