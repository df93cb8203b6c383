#include "compare/options.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "base/format.h"
#include "base/text.h"
#include "compare/ranges.h"
#include "diagnose/quantization.h"
#include "formats/text/yaml.h"
#include "models/inputs/shape_flags.h"
#include "models/om/model.h"

namespace opdiff {
namespace {

// A parser says what is wrong with a value. Its caller adds the flag, or the file and the line.

std::string ParseText(std::string_view text) { return std::string(text); }

std::string ParsePattern(std::string_view text) {
  if (Trimmed(text).empty()) Fail("the pattern is empty; give a part of an operator's name");
  return std::string(Trimmed(text));
}

Path ParsePath(std::string_view text) {
  if (text.empty()) Fail("the path is empty; give one, or leave the option out");
  return text;
}

template <typename Number, Number kLeast, Number kMost>
Number ParseWhole(std::string_view text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || std::clamp(number, kLeast, kMost) != number)
    Fail("'{}' is not a whole number from {} to {}", text, kLeast, kMost);
  return number;
}

double ParseLimit(std::string_view text, double largest) {
  std::string_view digits = Trimmed(text);
  const bool percent = digits.ends_with('%');
  digits = Trimmed(digits.substr(0, digits.size() - (percent ? 1 : 0)));
  const double number = ParseReal(digits).value_or(-1) / (percent ? 100 : 1);
  if (!(number >= 0 && number <= largest)) {
    Fail("'{}' is not a number {}; write it as {}", text, largest == 1 ? "from 0 to 1" : "of 0 or more",
         largest == 1 ? "0.999" : "0.01, 1e-2 or 1%");
  }
  return number;
}

bool ParseSwitch(std::string_view text) {
  const std::string word = Lowercase(Trimmed(text));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  Fail("'{}' is neither true nor false", text);
}

Quantization ParseQuantization(std::string_view text) {
  for (const Quantization format :
       {Quantization::kNone, Quantization::kInt8, Quantization::kInt4, Quantization::kFloat8}) {
    if (Lowercase(Trimmed(text)) == Name(format)) return format;
  }
  Fail("'{}' is not one of int8, int4, fp8 and none", text);
}

DType ParsePrecision(std::string_view text) {
  const std::string word = Lowercase(Trimmed(text));
  if (word == "bfloat16" || word == "bf16") return DType::kBFloat16;
  // TF32 has float16's mantissa.
  if (word == "float16" || word == "fp16" || word == "tf32") return DType::kFloat16;
  if (word == "float32" || word == "fp32") return DType::kFloat32;
  Fail("'{}' is not one of bfloat16, float16, tf32 and float32", text);
}

bool IsLimit(std::string_view name) { return IsOneOf(name, {"exact", "rel_l2", "rtol", "atol", "cosine"}); }

void ApplyLimit(const Option& option, std::string_view text, CompareOptions& options) {
  SetLimit("", option.name, text, options);
}

// A rule is "PATTERN:rel_l2=0.05,cosine=0.999" or "PATTERN:exact".
void ApplyRule(const Option&, std::string_view text, CompareOptions& options) {
  const size_t colon = text.rfind(':');
  const std::string pattern(colon == std::string::npos ? "" : Trimmed(text.substr(0, colon)));
  for (const std::string_view limit : SplitTrimmed(text.substr(colon + 1), ',')) {
    const std::vector<std::string_view> sides = SplitTrimmed(limit, '=');
    const std::string name = Keyword(sides[0]);
    if (!IsLimit(name) || (sides.size() != 2 && name != "exact"))
      Fail(
          "'{}' is not of the form PATTERN:NAME=LIMIT, such as mlp:rel_l2=0.05, with rel_l2, rtol, atol, cosine or "
          "exact",
          text);
    SetLimit(pattern, name, sides.size() == 2 ? sides[1] : "true", options);
  }
}

std::string FlagOf(std::string_view name) {
  std::string flag = Format("--{}", name);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

// The limits for all operators are written here too, since their place among the rules is part of the invocation.
void WriteRules(const Option& option, const CompareOptions& options, OptionWords& words) {
  for (const Tolerance& rule : options.settings.tolerances) {
    std::string limits = rule.exact ? ",exact" : "";
    for (const auto& [name, limit] : {std::pair("rel_l2", rule.relative_l2), std::pair("rtol", rule.rtol),
                                      std::pair("atol", rule.atol), std::pair("cosine", rule.cosine)}) {
      if (limit && rule.pattern.empty()) words.push_back({FlagOf(name), Format("{}", *limit)});
      if (limit) limits += Format(",{}={}", name, *limit);
    }
    if (rule.pattern.empty() && rule.exact) words.push_back({FlagOf("exact")});
    if (!rule.pattern.empty() && !limits.empty())
      words.push_back({option.Flag(), rule.pattern + ":" + limits.substr(1)});
  }
}

double ParseShare(std::string_view text) { return ParseLimit(text, std::numeric_limits<double>::max()); }

// The text of a field is empty if its option was not given.
std::string Text(const std::string& text) { return text; }
std::string Text(const Path& path) { return path; }
std::string Text(const ShardSettings& sharding) { return sharding.ToString(); }
std::string Text(std::integral auto number) { return std::to_string(number); }
std::string Text(double number) { return Format("{}", number); }
std::string Text(DType dtype) { return std::string(Name(dtype)); }
std::string Text(Quantization format) { return std::string(Name(format)); }
std::string Text(const Ranges& ranges) {
  std::string text;
  for (const auto& [first, last] : ranges)
    text += (text.empty() ? "" : ",") + Text(first) + (last == first ? "" : "-" + Text(last));
  return text;
}
template <typename Value>
std::string Text(const std::optional<Value>& value) {
  return value ? Text(*value) : "";
}

template <typename Value>
void Write(const Option& option, const Value& value, OptionWords& words) {
  if (const std::string text = Text(value); !text.empty()) words.push_back({option.Flag(), text});
}
void Write(const Option& option, const std::vector<std::string>& values, OptionWords& words) {
  for (const std::string& value : values) Write(option, value, words);
}

void Store(auto value, auto& field) { field = std::move(value); }
void Store(std::string value, std::vector<std::string>& field) { field.push_back(std::move(value)); }

// These keep an option in the field to which the chain of member pointers leads.
template <auto kParse, auto... kMembers>
void ApplyField(const Option&, std::string_view text, CompareOptions& options) {
  Store(kParse(text), (options.*....*kMembers));
}
template <auto... kMembers>
void WriteField(const Option& option, const CompareOptions& options, OptionWords& words) {
  Write(option, (options.*....*kMembers), words);
}
template <auto kParse, auto... kMembers>
constexpr Option::Access kField = {ApplyField<kParse, kMembers...>, WriteField<kMembers...>};

template <auto kParse, auto kMember>
constexpr auto kRuns = kField<kParse, &CompareOptions::runs, kMember>;
template <auto kParse, auto kMember>
constexpr auto kSetting = kField<kParse, &CompareOptions::settings, kMember>;
template <auto kParse, auto kMember>
constexpr auto kModel = kField<kParse, &CompareOptions::models, kMember>;
template <auto kMember>
constexpr auto kMapping = kField<ParsePath, &CompareOptions::mappings, kMember>;
template <auto kMember>
constexpr auto kGraph = kField<ParsePath, &CompareOptions::graphs, kMember>;

constexpr Option::Access kLimit = {ApplyLimit, [](auto&, auto&, auto&) {}};
constexpr Option::Access kRule = {ApplyRule, WriteRules};
// ApplyOptions reads the file before all else. Only the keys that have no flag are written back under its name.
constexpr Option::Access kSettingsFile = {[](auto&, auto, auto&) {},
                                          WriteField<&CompareOptions::settings, &Settings::sharding>};

constexpr OptionKind kSwitch{"switch"}, kText{"text"}, kWhole{"whole"}, kReal{"real"}, kDType{"dtype"}, kPath{"path"},
    kRun{"run"}, kPaths{"paths", OptionKind::kRepeated}, kPatterns{"patterns", OptionKind::kRepeated},
    kRules{"rules", OptionKind::kRepeated}, kRanges{"ranges", OptionKind::kCommaList};

constexpr Option::Group kGeneral{"Options"}, kChoice{"What to compare", true},
    kLimits{"Limits of your own, in place of the expected error", true}, kHints{"Hints, in msprobe's YAML files"},
    kAscend{"Ascend operator dumps"}, kModels{"Two models"};

constexpr int kForOms = kForOneOm | kForTwoOms;
constexpr int kForModels = kForOnnx | kForOms;
constexpr int kForPairs = kForDumps | kForModels | kForLockstep | kForExport;
constexpr int kForAll = kForPairs | kForCheck;
constexpr int kForRuns = kForDumps | kForLockstep | kForCheck | kForExport;

// Options are applied and written back in this order, so released rows must keep it.
constexpr Option kOptions[] = {
    {"steps", kChoice, kRanges, "LIST", "Only these steps, such as 0,2-5", kForRuns,
     kRuns<ParseRanges, &RunFilter::steps>},
    {"ranks", kChoice, kRanges, "LIST", "Only these ranks", kForRuns, kRuns<ParseRanges, &RunFilter::ranks>},
    {"include", kChoice, kPatterns, "PATTERN", "Judge only these operators, such as layers.3 or '*_proj'", kForAll,
     kSetting<ParsePattern, &Settings::include>},
    {"ignore", kChoice, kPatterns, "PATTERN", "Never blame these operators", kForAll,
     kSetting<ParsePattern, &Settings::ignore>},
    {"explain", kGeneral, kPatterns, "PATTERN ...", "Show why an operator was passed, blamed or left unpaired", kForAll,
     kSetting<ParseText, &Settings::explain>},
    {"precision", kChoice, kDType, "TYPE", "bfloat16, float16 or tf32, if the target is stored wider than it ran",
     kForAll, kSetting<ParsePrecision, &Settings::precision>},
    {"quantized", kChoice, kText, "FORMAT", "int8, int4, fp8 or none (default: go by the weights)", kForPairs,
     kSetting<ParseQuantization, &Settings::quantized>},

    {"exact", kLimits, kSwitch, "", "Demand equal bits", kForPairs, kLimit},
    {"rel_l2", kLimits, kReal, "X", "The largest relative L2 error of a tensor", kForPairs, kLimit},
    {"rtol", kLimits, kReal, "X", "With --atol, the limit for each element, as in numpy.allclose", kForPairs, kLimit},
    {"atol", kLimits, kReal, "X", "See --rtol", kForPairs, kLimit},
    {"cosine", kLimits, kReal, "X", "The least cosine of a tensor", kForPairs, kLimit},
    {"tolerance", kLimits, kRules, "RULE", "Limits for some operators, such as mlp:rel_l2=0.05,cosine=0.999", kForPairs,
     kRule},
    {"settings", kGeneral, kPath, "FILE", "Read settings from a YAML file; options override it", kForAll,
     kSettingsFile},

    {"data_mapping", kHints, kPath, "FILE", "Tensors that pair", kForDumps, kMapping<&MappingPaths::data>},
    {"cell_mapping", kHints, kPath, "FILE", "Modules that were renamed", kForDumps | kForLockstep,
     kMapping<&MappingPaths::cell>},
    {"api_mapping", kHints, kPath, "FILE", "Calls that were renamed, and their arguments", kForDumps,
     kMapping<&MappingPaths::api>},
    {"layer_mapping", kHints, kPath, "FILE", "Children that were renamed, by class", kForDumps | kForLockstep,
     kMapping<&MappingPaths::layer>},
    {"matmul", kHints, kPath, "FILE", "Tensors to multiply by a matrix first", kForDumps | kForOms,
     kField<ParsePath, &CompareOptions::right_matmul>},

    {"graph", kAscend, kPath, "FILE", "The target's .om file, or atc's JSON of it", kForDumps,
     kGraph<&GraphPaths::target>},
    {"quant_graph", kAscend, kPath, "FILE", "The JSON that maps a quantized model to its original", kForDumps | kForOms,
     kGraph<&GraphPaths::quantization>},
    {"golden_graph", kAscend, kPath, "FILE", "The graph of a golden that was built with fusion off", kForDumps,
     kGraph<&GraphPaths::golden>},

    // The first two are also spelt as msprobe spells them.
    {"input_data", kModels, kPaths, "FILES ...", "x.npy,y.bin or all.npz; repeat it for more samples",
     kForModels | kForExport, kModel<ParseText, &ModelOptions::input_data>, "--input_data"},
    {"input_shape", kModels, kText, "SHAPES", "Such as 'ids:1,128;mask:1,128'", kForModels | kForExport,
     kModel<ParseText, &ModelOptions::input_shape>, "--input_shape"},
    {"shape_range", kModels, kText, "RANGES", "Sweep shapes, such as 'x:1~4,224-256'", kForModels,
     kModel<ParseText, &ModelOptions::shape_range>},
    {"samples", kModels, kWhole, "N", "How many random inputs to try (default: 1)", kForModels,
     kModel<ParseWhole<int, 1, kMaxSamples>, &ModelOptions::samples>},
    {"seed", kModels, kWhole, "N", "For the random inputs (default: 0)", kForModels,
     kModel<ParseWhole<uint64_t, 0, UINT64_MAX>, &ModelOptions::seed>},
    {"target_provider", kModels, kText, "NAME", "ONNX Runtime's execution provider, such as cuda (default: cpu)",
     kForOnnx | kForExport, kModel<ParseText, &ModelOptions::target_provider>},
    {"golden_provider", kModels, kText, "NAME", "The same for the golden", kForOnnx | kForOneOm | kForExport,
     kModel<ParseText, &ModelOptions::golden_provider>},
    {"optimization", kModels, kText, "LEVEL", "Of an ONNX target: none, basic, extended or all", kForOnnx | kForExport,
     kModel<ParseText, &ModelOptions::optimization>},
    {"extract", kModels, kPath, "DIR", "Save the culprit there as a small model, with its inputs", kForOnnx,
     kModel<ParsePath, &ModelOptions::extract>},
    {"output_size", kModels, kText, "BYTES", "To reserve for each output of a dynamic .om", kForOms,
     kModel<ParseText, &ModelOptions::output_size>},
    {"device", kModels, kWhole, "N", "The Ascend device that runs an .om (default: 0)", kForOms,
     kModel<ParseWhole<int, 0, 255>, &ModelOptions::device>},

    {"healthy", kGeneral, kRun, "RUN", "A sound run in the target's precision, whose errors set the limits", kForDumps,
     kField<ParsePath, &CompareOptions::healthy>},
    {"error_budget", kGeneral, kReal, "X", "For a golden model: name the fewest layers to keep wide for this error",
     kForLockstep, kModel<ParseShare, &ModelOptions::error_budget>},
    {"pairs", kGeneral, kPath, "FILE", "For two implementations: a corrected pairs.yaml, as -o wrote it",
     kForDumps | kForExport, kField<ParsePath, &CompareOptions::pairs>},
};

}  // namespace

std::string Option::Flag() const { return FlagOf(name); }

std::span<const Option> Options() { return kOptions; }

void ApplyOptions(const std::map<std::string, std::vector<std::string>>& given, CompareOptions& options) {
  const auto texts = [&](const std::string& name) {
    return given.contains(name) ? given.at(name) : std::vector<std::string>();
  };
  for (const std::string& path : texts("settings")) ApplySettingsFile(path, options);
  for (const Option& option : kOptions) {
    try {
      for (const std::string& text : texts(std::string(option.name))) option.access.apply(option, text, options);
    } catch (const Error& error) {
      FailOption("{}: {}", option.Flag(), error.what());
    }
  }
}

void SetLimit(const std::string& pattern, std::string_view name, std::string_view text, CompareOptions& options) {
  if (!IsLimit(name)) Fail("'{}' is not one of rel_l2, rtol, atol, cosine and exact", name);
  std::vector<Tolerance>& tolerances = options.settings.tolerances;
  const auto found = std::ranges::find(tolerances, pattern, &Tolerance::pattern);
  Tolerance tolerance = found == tolerances.end() ? Tolerance{.pattern = pattern} : *found;
  if (found != tolerances.end()) tolerances.erase(found);
  constexpr double kAny = std::numeric_limits<double>::max();
  if (name == "exact") tolerance.exact = ParseSwitch(text);
  if (name == "rel_l2") tolerance.relative_l2 = ParseLimit(text, kAny);
  if (name == "rtol") tolerance.rtol = ParseLimit(text, kAny);
  if (name == "atol") tolerance.atol = ParseLimit(text, kAny);
  if (name == "cosine") tolerance.cosine = ParseLimit(text, 1);
  const bool has_number = tolerance.relative_l2 || tolerance.rtol || tolerance.atol || tolerance.cosine;
  if (tolerance.exact && has_number) Fail("exact leaves no room for another tolerance on the same operators; keep one");
  if (tolerance.exact || has_number) tolerances.push_back(tolerance);
}

void RefuseIdleOptions(const CompareOptions& options, ModelKind target) {
  const auto refuse = [&](OptionUse use, std::string_view because) {
    for (const Option& option : kOptions) {
      OptionWords given;
      if ((option.uses & use) == 0) option.access.write(option, options, given);
      if (!given.empty()) Fail("{}: {} {} has no use; leave it out", options.target.native(), because, option.Flag());
    }
  };
  if (target == ModelKind::kNone) refuse(kForDumps, "is not a model, so there is nothing to run, and");
  if (target == ModelKind::kTorch) refuse(kForLockstep, "is held to a PyTorch model, so");
  const auto is_for_all = [](const Tolerance& rule) { return rule.pattern.empty(); };
  if (target == ModelKind::kTorch && std::ranges::any_of(options.settings.tolerances, is_for_all)) {
    Fail(
        "{}: is held to a PyTorch model, where no error builds up, so a limit for the whole run would say nothing of "
        "its outputs; compare two recordings, or limit the own errors of some modules with --tolerance",
        options.target.native());
  }
  if (target == ModelKind::kNoGolden) refuse(kForCheck, "is checked without a golden, so");
  if (target == ModelKind::kExport) refuse(kForExport, "is compared with a run that was saved, so");
  if (target == ModelKind::kOnnx) refuse(kForOnnx, "is compared with another ONNX model, so");
  if (target == ModelKind::kOm) refuse(IsOmFile(options.golden) ? kForTwoOms : kForOneOm, "is run as an .om, so");
}

Invocation InvocationOf(const CompareOptions& options) {
  Invocation invocation{options.target, options.golden};
  for (const Option& option : kOptions) option.access.write(option, options, invocation.options);
  return invocation;
}

}  // namespace opdiff
