#include "weights/settings.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "run/saved.h"
#include "weights/config.h"
#include "weights/llama_cpp.h"
#include "weights/names.h"
#include "weights/roles.h"

namespace opdiff::weights {
namespace {

// GGUF stores its floats as float32.
constexpr double kSameNumber = 1e-5;

bool Agree(const std::string& a, const std::string& b) {
  const std::optional<double> x = ParseReal(a);
  const std::optional<double> y = ParseReal(b);
  return a.empty() || b.empty() || a == b || (x && y && std::abs(*x - *y) <= kSameNumber * std::abs(*y));
}

// By name, what the target says and what it should.
using Differences = std::map<std::string, std::pair<std::string, std::string>>;

void CompareWithGolden(const Run& target, const Run& golden, Differences& differences) {
  // Saving a configuration again adds keys, so it is only the target that can have lost one.
  const std::string_view type = Lookup(target.saved->metadata, "model_type");
  const Settings own = ReadSettings(target, !type.empty() && type == Lookup(golden.saved->metadata, "model_type"));
  const Settings other = ReadSettings(golden, false);
  for (const auto& [name, value] : own) {
    if (other.contains(name) && !Agree(value, other.at(name))) differences[name] = {value, other.at(name)};
  }
}

// A loader drops the head of a model that says that it is tied, and invents one if it is untied and has none.
void CheckTying(const Run& target, const Run& golden, Differences& differences) {
  constexpr const char* kKey = "tie_word_embeddings";
  const std::string own(Lookup(target.saved->metadata, kKey));
  const std::string other(Lookup(golden.saved->metadata, kKey));
  const auto is_head = [](const Operator& op) {
    return !IsInLayer(op.name) && Roles(op.name).Has(WeightRole::kOutput);
  };
  if (!Agree(own, other) && (own == "true" || std::ranges::none_of(target.ops, is_head)))
    differences[kKey] = {own, other};
}

// Loaders unpack the codes as the configuration says. Where weights have several formats, it names only one.
void CheckQuantization(const Run& target, Differences& differences) {
  std::map<std::string, std::set<std::string>> needed;
  for (const SavedTensors::Entry& entry : target.saved->entries) {
    if (!entry.quantized) continue;
    for (const auto& [key, value] : entry.quantized->format().needs) needed["quantization_config." + key].insert(value);
  }
  for (const auto& [key, values] : needed) {
    const std::string stated(Lookup(target.saved->metadata, key));
    if (!stated.empty() && !values.contains(stated)) differences[key] = {stated, *values.begin()};
  }
}

// llama.cpp looks for the layers from 0 up to their count.
void CheckLayerCount(const Run& target, Differences& differences) {
  const std::optional<int64_t> stated = ParseCount(GgufSetting(target, "block_count"));
  int64_t last = -1;
  for (const Operator& op : target.ops) {
    if (stated && op.name.starts_with("blk.")) last = std::max(last, ParseCount(Split(op.name, '.')[1]).value_or(0));
  }
  if (stated && last >= *stated && !differences.contains("num_hidden_layers"))
    differences["last_layer"] = {Format("{}", last), Format("{}", *stated - 1)};
}

void AddValue(const std::string& name, const std::string& text, Run& run, SavedTensors& saved) {
  const std::optional<double> number = ParseReal(text);
  Value value{.signature = run.Intern(ValueKind::kOther, "object", "", {}),
              .slot = "",
              .scalar = Scalar::Text(run.Keep(number ? Format("{:.7g}", *number) : text), Scalar::Type::kList),
              .role = Role::kOutput};
  const std::string_view kept = run.Keep("config." + name);
  run.Add({.name = kept, .stem = kept, .type = "setting", .kind = OpKind::kSaved}, {&value, 1});
  saved.entries.push_back({.is_tensor = false});
}

}  // namespace

void AddOtherSettings(Run& target, Run& golden) {
  Differences differences;
  CompareWithGolden(target, golden, differences);
  CheckTying(target, golden, differences);
  CheckQuantization(target, differences);
  CheckLayerCount(target, differences);
  if (differences.empty()) return;
  std::vector<std::string> names;
  for (const auto& [name, values] : differences) names.push_back(name);
  // Of a list, or of a setting with details, the first difference is enough.
  std::ranges::sort(names, NaturalLess);
  const auto have_one_stem = [](std::string_view a, std::string_view b) {
    return Split(a, '.')[0] == Split(b, '.')[0];
  };
  names.erase(std::unique(names.begin(), names.end(), have_one_stem), names.end());
  for (Run* run : {&target, &golden}) {
    auto saved = std::make_shared<SavedTensors>(*run->saved);
    for (const std::string& name : names)
      AddValue(name, run == &target ? differences[name].first : differences[name].second, *run, *saved);
    run->saved = std::move(saved);
  }
}

}  // namespace opdiff::weights
