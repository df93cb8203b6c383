#include "weights/config.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/format.h"
#include "base/text.h"
#include "run/saved.h"
#include "tensor/decode.h"
#include "weights/llama_cpp.h"
#include "weights/names.h"

namespace opdiff::weights {
namespace {

constexpr std::string_view kNone = "None";
constexpr int64_t kLargestHead = 4096;

struct Spelling {
  std::string_view name;
  std::string_view in_config;  // Several, with spaces between them.
  std::string_view in_gguf;    // After the architecture.
  std::string_view fallback;   // What it is if the file has none.
};

constexpr Spelling kSpellings[] = {
    {"rope_theta", "rope_theta rope_parameters.rope_theta rope_parameters.full_attention.rope_theta rotary_emb_base",
     "rope.freq_base", "10000"},
    {"norm_eps", "rms_norm_eps layer_norm_eps layer_norm_epsilon norm_eps norm_epsilon",
     "attention.layer_norm_rms_epsilon attention.layer_norm_epsilon", kNone},
    {"sliding_window", "sliding_window", "attention.sliding_window", kNone},
    {"hidden_size", "hidden_size n_embd", "embedding_length"},
    {"head_dim", "head_dim", "attention.key_length"},
    {"num_attention_heads", "num_attention_heads n_head", "attention.head_count"},
    {"num_key_value_heads", "num_key_value_heads", "attention.head_count_kv attention.head_count"},
    {"num_hidden_layers", "num_hidden_layers n_layer", "block_count"},
    {"num_experts_per_tok", "num_experts_per_tok", "expert_used_count"},
    {"routed_scaling_factor", "routed_scaling_factor", "expert_weights_scale", "1"},
    {"attn_logit_softcapping", "attn_logit_softcapping", "attn_logit_softcapping", kNone},
    {"final_logit_softcapping", "final_logit_softcapping", "final_logit_softcapping", kNone},
    {"attention_multiplier", "attention_multiplier", "attention.scale", kNone},
    {"embedding_multiplier", "embedding_multiplier", "embedding_scale", "1"},
    {"residual_multiplier", "residual_multiplier", "residual_scale", "1"},
    {"logit_scale", "logits_scaling logit_scale", "logit_scale", "1"},
    {"hidden_act", "hidden_activation hidden_act activation_function"},
};

// Models have many more keys, each in its own spelling. These words mark one that changes results.
bool ShapesResults(std::string_view key) {
  const std::vector<std::string> words = WordsOf(key);
  const auto has = [&](std::initializer_list<std::string_view> some) {
    return std::ranges::any_of(words, [&](const std::string& word) { return IsOneOf(word, some); });
  };
  return has({"heads",   "layers", "kv",         "proj",   "act",    "activation", "eps",     "epsilon",
              "scale",   "scalar", "rope",       "rotary", "alibi",  "bias",       "norm",    "residual",
              "experts", "topk",   "multiplier", "clip",   "causal", "buckets",    "distance"}) &&
         !has({"dropout", "pdrop", "drop", "init", "initializer", "loss", "flash", "fused", "fusion", "quantization",
               "parameters", "scaling", "window", "params", "map", "label"});
}

std::string_view PlainName(std::string_view activation) {
  if (IsOneOf(activation, {"gelu_new", "gelu_fast"})) return "gelu_pytorch_tanh";
  return activation == "swish" ? "silu" : activation;
}

void AddFactor(std::string_view list, size_t index, double factor, Settings& settings) {
  settings[Format("{}.{}", list, index)] = Format("{}", factor);
}

class ConfigReader {
 public:
  explicit ConfigReader(const Metadata& config)
      : config_(config), prefix_(config.contains("text_config.hidden_size") ? "text_config." : "") {}

  Settings Read(bool assumes) && {
    // transformers leaves out of a nested configuration whatever is its model's default.
    assumes = assumes && prefix_.empty();
    for (const auto& [key, value] : config_) {
      if (ShapesResults(key)) settings_[key] = PlainName(value);
    }
    for (const Spelling& spelling : kSpellings) {
      const std::string text = Text(spelling.in_config);
      for (const std::string_view key : ListItems(spelling.in_config, ' '))
        settings_.erase(Format("{}{}", prefix_, key));
      settings_[std::string(spelling.name)] = text.empty() && assumes ? spelling.fallback : PlainName(text);
    }
    if (std::string& heads = settings_["num_key_value_heads"]; heads.empty() && assumes)
      heads = settings_["num_attention_heads"];
    // Another library's file may spell the rest in any way.
    if (!config_.contains("model_type")) return std::move(settings_);
    std::string& window = settings_["sliding_window"];
    if (window.empty() || Text("use_sliding_window") == "false" ||
        ParseReal(window) >= Number("max_position_embeddings", INFINITY))
      window = kNone;
    if (!settings_["rope_theta"].empty()) AddRope();
    return std::move(settings_);
  }

 private:
  // The value of the first of the keys that is there.
  std::string Text(std::string_view keys) const {
    for (const std::string_view key : ListItems(keys, ' ')) {
      if (const std::string_view value = Lookup(config_, Format("{}{}", prefix_, key)); !value.empty())
        return std::string(value);
    }
    return "";
  }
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
    for (const char* key : {"mscale", "mscale_all_dim", "attention_factor", "beta_fast", "beta_slow"})
      settings_[Format("rope_scaling.{}", key)] = OfRope(key);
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
    const std::string value = GgufSetting(run, keys);
    return value.empty() ? std::string(fallback) : value;
  };
  Settings settings;
  for (const Spelling& spelling : kSpellings)
    settings[std::string(spelling.name)] = text(spelling.in_gguf, spelling.fallback);
  std::string& window = settings["sliding_window"];
  if (window == "0" || ParseReal(window) >= ParseReal(text("context_length")).value_or(INFINITY)) window = kNone;
  // A latent attention has one wide head of keys in GGUF.
  if (!text("attention.kv_lora_rank").empty()) settings["num_key_value_heads"] = settings["head_dim"] = "";
  const std::string factor = text("rope.scaling.factor rope.scale_linear", "1");
  const std::string type = text("rope.scaling.type", IsOneOf(factor, {"0", "1"}) ? "none" : "linear");
  settings["rope_scaling"] = IsOneOf(type, {"none", "longrope"}) ? kNone : type;
  settings["rope_scaling.factor"] = factor;
  settings["rope_scaling.original_length"] = text("rope.scaling.original_context_length");
  settings["rotary_dim"] = text("rope.dimension_count attention.key_length");
  for (const char* list : {"rope_freqs", "rope_factors_long", "rope_factors_short"})
    AddStoredFactors(run, list, settings);
  return settings;
}

}  // namespace

Settings ReadSettings(const Run& run, bool assumes) {
  return ArchitectureOf(run).empty() ? ConfigReader(run.saved->metadata).Read(assumes) : ReadGguf(run);
}

}  // namespace opdiff::weights
