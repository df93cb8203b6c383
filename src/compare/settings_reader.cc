#include "compare/settings_reader.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "base/text.h"
#include "compare/shard_settings.h"
#include "diagnose/quantization.h"
#include "formats/text/yaml.h"

namespace opdiff {
namespace {

Ranges ParseRanges(std::string_view text, const std::string& where) {
  Ranges ranges;
  for (const std::string_view part : SplitTrimmed(text, ',')) {
    const std::vector<std::string_view> ends = SplitTrimmed(part, '-');
    const std::optional<int64_t> first = ParseCount(ends.front());
    const std::optional<int64_t> last = ParseCount(ends.back());
    if (!first || !last || ends.size() > 2 || *last < *first)
      Fail("{}: '{}' is not a number or a rising range; write them as 0,2-5", where, part);
    ranges.emplace_back(*first, *last);
  }
  return ranges;
}

double ParseLimit(std::string_view text, double largest, const std::string& where) {
  std::string_view digits = Trimmed(text);
  const bool percent = digits.ends_with('%');
  digits = Trimmed(digits.substr(0, digits.size() - (percent ? 1 : 0)));
  const double number = ParseReal(digits).value_or(-1) / (percent ? 100 : 1);
  if (!(number >= 0 && number <= largest)) {
    Fail("{}: '{}' is not a number {}; write it as {}", where, text, largest == 1 ? "from 0 to 1" : "of 0 or more",
         largest == 1 ? "0.999" : "0.01, 1e-2 or 1%");
  }
  return number;
}

bool ParseFlag(std::string_view text, const std::string& where) {
  const std::string word = Lowercase(Trimmed(text));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  Fail("{}: '{}' is neither true nor false", where, text);
}

Quantization ParseQuantization(std::string_view text, const std::string& where) {
  for (const Quantization format :
       {Quantization::kNone, Quantization::kInt8, Quantization::kInt4, Quantization::kFloat8}) {
    if (Lowercase(Trimmed(text)) == Name(format)) return format;
  }
  Fail("{}: '{}' is not one of int8, int4, fp8 and none", where, text);
}

DType ParsePrecision(std::string_view text, const std::string& where) {
  const std::string word = Lowercase(Trimmed(text));
  if (word == "bfloat16" || word == "bf16") return DType::kBFloat16;
  // TF32 has float16's mantissa.
  if (word == "float16" || word == "fp16" || word == "tf32") return DType::kFloat16;
  if (word == "float32" || word == "fp32") return DType::kFloat32;
  Fail("{}: '{}' is not one of bfloat16, float16, tf32 and float32", where, text);
}

bool IsLimit(std::string_view name) {
  return name == "exact" || name == "rel_l2" || name == "rtol" || name == "atol" || name == "cosine";
}

void SetLimit(const std::string& pattern, std::string_view name, std::string_view value, const std::string& where,
              std::vector<Tolerance>& tolerances) {
  if (!IsLimit(name)) Fail("{}: '{}' is not one of rel_l2, rtol, atol, cosine and exact", where, name);
  const auto found = std::find_if(tolerances.begin(), tolerances.end(),
                                  [&](const Tolerance& known) { return known.pattern == pattern; });
  Tolerance tolerance = found == tolerances.end() ? Tolerance{.pattern = pattern} : *found;
  if (found != tolerances.end()) tolerances.erase(found);
  constexpr double kAny = std::numeric_limits<double>::max();
  if (name == "exact") tolerance.exact = ParseFlag(value, where);
  if (name == "rel_l2") tolerance.relative_l2 = ParseLimit(value, kAny, where);
  if (name == "rtol") tolerance.rtol = ParseLimit(value, kAny, where);
  if (name == "atol") tolerance.atol = ParseLimit(value, kAny, where);
  if (name == "cosine") tolerance.cosine = ParseLimit(value, 1, where);
  const bool has_number = tolerance.relative_l2 || tolerance.rtol || tolerance.atol || tolerance.cosine;
  if (tolerance.exact && has_number)
    Fail("{}: exact leaves no room for another tolerance on the same operators; keep one", where);
  if (tolerance.exact || has_number) tolerances.push_back(tolerance);
}

std::string Where(const Path& path, const YamlNode& node) { return Format("{}: line {}", path.native(), node.line); }

void ApplyToleranceMap(const Path& path, const YamlNode& map, CompareOptions& options) {
  if (map.kind != YamlNode::Kind::kMap)
    Fail("{}: tolerance must map patterns to limits, as in  mlp: {{rel_l2: 0.05}}", Where(path, map));
  for (const YamlNode& rule : map.children) {
    if (rule.kind == YamlNode::Kind::kScalar && Keyword(rule.text) == "exact") {
      SetLimit(rule.key, "exact", "true", Where(path, rule), options.settings.tolerances);
    } else if (rule.kind != YamlNode::Kind::kMap || rule.children.empty()) {
      Fail("{}: {} needs named limits, as in  {}: {{rel_l2: 0.05}}", Where(path, rule), rule.key, rule.key);
    }
    for (const YamlNode& limit : KeywordMembers(path, rule))
      SetLimit(rule.key, limit.key, limit.text, Where(path, limit), options.settings.tolerances);
  }
}

void ApplyMember(const Path& path, const YamlNode& member, CompareOptions& options) {
  const std::string& name = member.key;
  if (name == "tolerance")
    return member.kind == YamlNode::Kind::kNull ? void() : ApplyToleranceMap(path, member, options);
  if (name == "layouts") return ReadLayouts(path, member, options.settings.sharding);
  if (name == "shards") return ReadShardRules(path, member, options.settings.sharding);
  const bool adds_up = name == "include" || name == "ignore";
  const bool takes_list = adds_up || name == "steps" || name == "ranks";
  if (member.kind == YamlNode::Kind::kScalar || (!takes_list && member.children.empty())) {
    return ApplySetting(name, member.text, Where(path, member), options);
  }
  if (!takes_list) ApplySetting(name, "a list or map", Where(path, member), options);
  std::string joined;
  for (const YamlNode& item : member.children) {
    if (member.kind != YamlNode::Kind::kList || item.kind != YamlNode::Kind::kScalar)
      Fail("{}: {} takes a value or a list of values", Where(path, item), name);
    if (adds_up) ApplySetting(name, item.text, Where(path, item), options);
    joined += (joined.empty() ? "" : ",") + item.text;
  }
  if (!adds_up && !joined.empty()) ApplySetting(name, joined, Where(path, member), options);
}

}  // namespace

void ApplySetting(std::string_view name, const std::string& value, const std::string& where, CompareOptions& options) {
  Settings& settings = options.settings;
  if (name == "steps" || name == "ranks") {
    (name == "steps" ? options.runs.steps : options.runs.ranks) = ParseRanges(value, where);
  } else if (name == "include" || name == "ignore") {
    if (Trimmed(value).empty()) Fail("{}: the pattern is empty; give a part of an operator's name", where);
    (name == "include" ? settings.include : settings.ignore).emplace_back(Trimmed(value));
  } else if (name == "quantized") {
    settings.quantized = ParseQuantization(value, where);
  } else if (name == "precision") {
    settings.precision = ParsePrecision(value, where);
  } else if (IsLimit(name)) {
    SetLimit("", name, value, where, settings.tolerances);
  } else {
    Fail(
        "{}: '{}' is no setting; use steps, ranks, include, ignore, precision, quantized, exact, rel_l2, rtol, atol, "
        "cosine, tolerance, layouts or shards",
        where, name);
  }
}

void ApplyTolerance(const std::string& text, const std::string& where, CompareOptions& options) {
  const size_t colon = text.rfind(':');
  const std::string pattern(colon == std::string::npos ? "" : Trimmed(std::string_view(text).substr(0, colon)));
  for (const std::string_view limit : SplitTrimmed(std::string_view(text).substr(colon + 1), ',')) {
    const std::vector<std::string_view> sides = SplitTrimmed(limit, '=');
    const std::string name = Keyword(sides[0]);
    if (!IsLimit(name) || (sides.size() != 2 && name != "exact"))
      Fail(
          "{}: '{}' is not of the form PATTERN:NAME=LIMIT, such as mlp:rel_l2=0.05, with rel_l2, rtol, atol, cosine or "
          "exact",
          where, text);
    SetLimit(pattern, name, sides.size() == 2 ? sides[1] : "true", where, options.settings.tolerances);
  }
}

void ApplySettingsFile(const Path& path, CompareOptions& options) {
  const YamlNode root = ReadYaml(path);
  if (root.kind == YamlNode::Kind::kList) Fail("{}: is a list; write the settings as NAME: VALUE", Where(path, root));
  for (const YamlNode& member : KeywordMembers(path, root)) ApplyMember(path, member, options);
}

}  // namespace opdiff
