#include "weights/llama_cpp.h"

#include "base/format.h"
#include "base/text.h"
#include "run/saved.h"

namespace opdiff::weights {
namespace {

// A layer's projections either read the hidden state or write it, so its width shows which axis is which.
bool IsBackwards(const Run& run, std::string_view name, const Shape& shape) {
  const std::vector<std::string_view> parts = Split(name, '.');
  if (shape.size() < 2 || parts.size() != 4 || parts[0] != "blk" || parts[3] != "weight") return false;
  const bool writes = IsOneOf(parts[2], {"attn_output", "ffn_down", "ffn_down_exps"});
  if (!writes && !IsOneOf(parts[2], {"attn_q", "attn_k", "attn_v", "attn_qkv", "ffn_gate", "ffn_up", "ffn_gate_exps",
                                     "ffn_up_exps"}))
    return false;
  const std::optional<int64_t> hidden = ParseCount(GgufSetting(run, "embedding_length"));
  return shape[shape.size() - (writes ? 2 : 1)] != hidden && shape[shape.size() - (writes ? 1 : 2)] == hidden;
}

}  // namespace

std::string_view ArchitectureOf(const Run& run) { return Lookup(run.saved->metadata, "general.architecture"); }

std::string GgufSetting(const Run& run, std::string_view keys) {
  for (const std::string_view key : ListItems(keys, ' ')) {
    const std::string_view value = Lookup(run.saved->metadata, Format("{}.{}", ArchitectureOf(run), key));
    if (!value.empty()) return std::string(value);
  }
  return "";
}

std::optional<GgufRule> GgufRuleOf(const Run& run, uint32_t op) {
  const std::string_view name = run.ops[op].name;
  const std::string_view architecture = ArchitectureOf(run);
  if (architecture.empty()) return std::nullopt;
  GgufRule rule;
  // llama.cpp rotates neighbours in these, where transformers rotates the two halves of a head.
  const bool interleaves =
      IsOneOf(architecture, {"llama", "arcee", "arctic", "baichuan", "deci", "deepseek", "granite", "granitemoe",
                             "internlm2", "minicpm", "mistral3", "olmo", "smollm3", "xverse"});
  const bool is_key = Contains(name, ".attn_k.");
  if (interleaves && (is_key || Contains(name, ".attn_q."))) {
    rule.heads =
        ParseCount(GgufSetting(run, is_key ? "attention.head_count_kv attention.head_count" : "attention.head_count"))
            .value_or(0);
  }
  if (IsOneOf(architecture, {"gemma", "gemma2", "gemma3", "gemma-embedding", "nemotron"}) &&
      name.ends_with("norm.weight"))
    rule.added = 1;
  rule.is_backwards = IsBackwards(run, name, run.ops[op].values[0].shape());
  return rule;
}

}  // namespace opdiff::weights
