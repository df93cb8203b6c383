#include "weights/settings.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "base/format.h"
#include "base/text.h"
#include "run/saved.h"
#include "tensor/decode.h"

namespace opdiff::weights {
namespace {

// GGUF stores its floats as float32.
constexpr double kSameNumber = 1e-5;
constexpr std::string_view kNone = "None";
constexpr int64_t kLargestHead = 4096;

// A setting that is missing here is one that the checkpoint says nothing of.
using Settings = std::map<std::string, std::string>;

struct Spelling {
  std::string_view name;
  std::string_view in_config;  // Several, with spaces between them.
  std::string_view in_gguf;    // After the architecture.
  std::string_view fallback;   // What llama.cpp takes if the file has none.
};

constexpr Spelling kSpellings[] = {
    {"rope_theta", "rope_theta rope_parameters.rope_theta rope_parameters.full_attention.rope_theta rotary_emb_base",
     "rope.freq_base", "10000"},
    {"norm_eps", "rms_norm_eps layer_norm_eps layer_norm_epsilon norm_eps norm_epsilon",
     "attention.layer_norm_rms_epsilon attention.layer_norm_epsilon"},
    {"sliding_window", "sliding_window", "attention.sliding_window", kNone},
    {"num_attention_heads", "num_attention_heads n_head", "attention.head_count"},
    {"num_key_value_heads", "num_key_value_heads", "attention.head_count_kv"},
    {"num_hidden_layers", "num_hidden_layers n_layer", "block_count"},
    {"num_experts_per_tok", "num_experts_per_tok", "expert_used_count"},
    {"routed_scaling_factor", "routed_scaling_factor", "expert_weights_scale"},
    {"attn_logit_softcapping", "attn_logit_softcapping", "attn_logit_softcapping"},
    {"final_logit_softcapping", "final_logit_softcapping", "final_logit_softcapping"},
    {"attention_multiplier", "attention_multiplier", "attention.scale"},
    {"embedding_multiplier", "embedding_multiplier", "embedding_scale"},
    {"residual_multiplier", "residual_multiplier", "residual_scale"},
    {"logit_scale", "logits_scaling logit_scale", "logit_scale"},
    {"hidden_act", "hidden_activation hidden_act activation_function"},
    {"query_pre_attn_scalar", "query_pre_attn_scalar"},
};

std::string_view ArchitectureOf(const Run& run) { return Lookup(run.saved->metadata, "general.architecture"); }

// The value of the first of the keys that is there.
std::string FirstOf(const Metadata& metadata, std::string_view prefix, std::string_view keys) {
  for (const std::string_view key : ListItems(keys, ' ')) {
    if (const std::string_view value = Lookup(metadata, Format("{}{}", prefix, key)); !value.empty())
      return std::string(value);
  }
  return "";
}

void AddFactor(std::string_view list, size_t index, double factor, Settings& settings) {
  settings[Format("{}.{}", list, index)] = Format("{}", factor);
}

class ConfigReader {
 public:
  explicit ConfigReader(const Metadata& config)
      : config_(config), prefix_(config.contains("text_config.hidden_size") ? "text_config." : "") {}

  Settings Read() && {
    for (const Spelling& spelling : kSpellings) settings_[std::string(spelling.name)] = Text(spelling.in_config);
    std::string& window = settings_["sliding_window"];
    if (window.empty() || Text("use_sliding_window") == "false" ||
        ParseReal(window) >= Number("max_position_embeddings", INFINITY))
      window = kNone;
    if (!settings_["rope_theta"].empty()) AddRope();
    return std::move(settings_);
  }

 private:
  std::string Text(std::string_view keys) const { return FirstOf(config_, prefix_, keys); }
  double Number(std::string_view keys, double fallback = NAN) const { return ParseReal(Text(keys)).value_or(fallback); }
  std::string OfRope(std::string_view key) const {
    return Text(Format("rope_scaling.{0} rope_parameters.{0} rope_parameters.full_attention.{0}", key));
  }

  void AddRope() {
    const double head = Number("qk_rope_head_dim head_dim", Number("hidden_size") / Number("num_attention_heads"));
    const double width =
        std::floor(head * Number("partial_rotary_factor rope_parameters.partial_rotary_factor rotary_pct", 1));
    if (width >= 2 && width <= kLargestHead) settings_["rotary_dim"] = Format("{}", width);
    const std::string type = OfRope("rope_type").empty() ? OfRope("type") : OfRope("rope_type");
    // GGUF has the other kinds as a factor for each frequency.
    const bool has_factor = IsOneOf(type, {"linear", "yarn", "dynamic"});
    settings_["rope_scaling"] = has_factor ? type : kNone;
    if (has_factor) settings_["rope_scaling.factor"] = OfRope("factor");
    if (type == "yarn") settings_["rope_scaling.original_length"] = OfRope("original_max_position_embeddings");
    for (size_t pair = 0; pair < kLargestHead && static_cast<double>(2 * pair) < width; ++pair) {
      AddFactor("rope_freqs", pair, type == "llama3" ? Llama3Factor(static_cast<double>(2 * pair) / width) : 1,
                settings_);
      for (const char* length : {"long", "short"})
        AddFactor(Format("rope_factors_{}", length), pair,
                  ParseReal(OfRope(Format("{}_factor.{}", length, pair))).value_or(1), settings_);
    }
  }

  // Long waves are slowed by the whole factor and short ones not at all. Between them, the frequencies are blended.
  double Llama3Factor(double exponent) const {
    const auto of = [&](std::string_view key) { return ParseReal(OfRope(key)).value_or(NAN); };
    const double wavelength =
        2 * std::numbers::pi * std::pow(ParseReal(settings_.at("rope_theta")).value_or(NAN), exponent);
    const double turns = of("original_max_position_embeddings") / wavelength;
    const double kept = turns >= of("high_freq_factor") ? 1
                        : turns <= of("low_freq_factor")
                            ? 0
                            : (turns - of("low_freq_factor")) / (of("high_freq_factor") - of("low_freq_factor"));
    return 1 / (kept + (1 - kept) / of("factor"));
  }

  const Metadata& config_;
  std::string_view prefix_;
  Settings settings_;
};

void AddStoredFactors(const Run& run, std::string_view list, Settings& settings) {
  const auto op = std::ranges::find(run.ops, Format("{}.weight", list), &Operator::name);
  const bool is_stored = op != run.ops.end() && op->values[0].elements() <= kLargestHead;
  const std::vector<double> factors = is_stored
                                          ? ReadNumbers<double>(*run.open(op->values[0]), 0, op->values[0].elements())
                                          : std::vector<double>(kLargestHead / 2, 1);
  for (size_t pair = 0; pair < factors.size(); ++pair) AddFactor(list, pair, factors[pair], settings);
}

Settings ReadGguf(const Run& run) {
  const auto text = [&](std::string_view keys, std::string_view fallback = "") {
    const std::string value = FirstOf(run.saved->metadata, Format("{}.", ArchitectureOf(run)), keys);
    return value.empty() ? std::string(fallback) : value;
  };
  Settings settings;
  for (const Spelling& spelling : kSpellings)
    settings[std::string(spelling.name)] = text(spelling.in_gguf, spelling.fallback);
  std::string& window = settings["sliding_window"];
  if (window == "0" || ParseReal(window) >= ParseReal(text("context_length")).value_or(INFINITY)) window = kNone;
  // A latent attention has one head of keys in GGUF.
  if (!text("attention.kv_lora_rank").empty()) settings.erase("num_key_value_heads");
  const std::string type = text("rope.scaling.type", "none");
  settings["rope_scaling"] = IsOneOf(type, {"none", "longrope"}) ? kNone : type;
  settings["rope_scaling.factor"] = text("rope.scaling.factor", "1");
  settings["rope_scaling.original_length"] = text("rope.scaling.original_context_length");
  settings["rotary_dim"] = text("rope.dimension_count attention.key_length");
  for (const char* list : {"rope_freqs", "rope_factors_long", "rope_factors_short"})
    AddStoredFactors(run, list, settings);
  return settings;
}

bool Agree(const std::string& a, const std::string& b) {
  const std::optional<double> x = ParseReal(a);
  const std::optional<double> y = ParseReal(b);
  return a.empty() || b.empty() || a == b || (x && y && std::abs(*x - *y) <= kSameNumber * std::abs(*y));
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
  const auto read = [](const Run& run) {
    return !ArchitectureOf(run).empty()                 ? ReadGguf(run)
           : run.saved->metadata.contains("model_type") ? ConfigReader(run.saved->metadata).Read()
                                                        : Settings();
  };
  const Settings own = read(target);
  const Settings other = read(golden);
  std::vector<std::string> names;
  for (const auto& [name, value] : own) {
    if (other.contains(name) && !Agree(value, other.at(name))) names.push_back(name);
  }
  // Of a list, or of a setting with details, the first difference is enough.
  std::ranges::sort(names, NaturalLess);
  const auto again =
      std::ranges::unique(names, {}, [](std::string_view name) { return name.substr(0, name.find('.')); });
  names.erase(again.begin(), again.end());
  if (names.empty()) return;
  for (Run* run : {&target, &golden}) {
    auto saved = std::make_shared<SavedTensors>(*run->saved);
    for (const std::string& name : names) AddValue(name, (run == &target ? own : other).at(name), *run, *saved);
    run->saved = std::move(saved);
  }
}

std::optional<GgufRule> GgufRuleOf(const Run& run, std::string_view name) {
  const std::string_view architecture = ArchitectureOf(run);
  if (architecture.empty()) return std::nullopt;
  GgufRule rule;
  // llama.cpp rotates neighbours in these, where transformers rotates the two halves of a head.
  const bool interleaves =
      IsOneOf(architecture, {"llama", "arcee", "arctic", "baichuan", "deci", "deepseek", "granite", "granitemoe",
                             "internlm2", "minicpm", "mistral3", "olmo", "smollm3", "xverse"});
  const bool is_key = Contains(name, ".attn_k.");
  if (interleaves && (is_key || Contains(name, ".attn_q."))) {
    const std::string heads = FirstOf(run.saved->metadata, Format("{}.attention.", architecture),
                                      is_key ? "head_count_kv head_count" : "head_count");
    rule.heads = ParseCount(heads).value_or(0);
  }
  if (IsOneOf(architecture, {"gemma", "gemma2", "gemma3", "gemma-embedding", "nemotron"}) &&
      name.ends_with("norm.weight"))
    rule.added = 1;
  return rule;
}

}  // namespace opdiff::weights
