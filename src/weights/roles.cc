#include "weights/roles.h"

#include <algorithm>

#include "base/text.h"
#include "weights/names.h"

namespace opdiff::weights {
namespace {

using enum WeightRole;

// Each has its phrases between commas. Longer phrases come first, since a word counts only once.
constexpr std::pair<WeightRole, std::string_view> kPhrases[] = {
    // transformers names a norm after what comes before it, and GGUF after what it feeds.
    {kFeedForward, "post attention,post attn,feed forward"},
    {kAttention, "input layernorm,ln 1"},
    {kCross, "encoder attn,encdecattention,crossattention,cross"},
    {kFeedForward, "ffn,ffw,ff,mlp,feedforward"},
    {kAttention, "attn,attention,selfattention"},
    {kQuery, "q,wq,query"},
    {kKey, "k,wk,key"},
    {kValue, "v,wv,value"},
    {kOutput, "lm head,o,wo,out,output,head"},
    {kGate, "gate"},
    {kUp, "up"},
    {kEmbedding, "emb,embd,embed,embedding,embeddings,wte"},
    {kEncoder, "encoder,enc"},
    {kDecoder, "decoder,dec"},
    {kBias, "bias,beta"},
    {kMean, "mean"},
    {kVariance, "var,variance"},
};

// Every word has a space before and after it.
std::string Spaced(std::string_view name) {
  std::string text = " ";
  for (const std::string& word : WordsOf(name)) text += word + " ";
  return text;
}

bool Take(std::string_view phrase, std::string& text) {
  const size_t at = text.find(" " + std::string(phrase) + " ");
  if (at != std::string::npos) text.replace(at + 1, phrase.size(), "*");
  return at != std::string::npos;
}

}  // namespace

Roles::Roles(std::string_view name) {
  std::string text = Spaced(name);
  for (const auto& [role, phrases] : kPhrases) {
    for (const std::string_view phrase : Split(phrases, ',')) {
      while (Take(phrase, text)) Add(role);
    }
  }
  if (Has(kCross)) Add(kAttention);
}

std::vector<WeightRole> FusedRoles(std::string_view name) {
  const std::string text = Spaced(name);
  if (Contains(text, "qkv ") || Contains(text, " query key value ")) return {kQuery, kKey, kValue};
  if (Contains(text, "kv ") || Contains(text, " key value ")) return {kKey, kValue};
  if (Contains(text, " gate up ")) return {kGate, kUp};
  return {};
}

}  // namespace opdiff::weights
