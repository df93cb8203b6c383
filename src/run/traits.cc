#include "run/traits.h"

#include "base/text.h"

namespace opdiff {
namespace {

constexpr std::pair<std::string_view, std::string_view> kSynonyms[] = {{"radd", "add"},
                                                                       {"iadd", "add"},
                                                                       {"isub", "sub"},
                                                                       {"subtract", "sub"},
                                                                       {"rmul", "mul"},
                                                                       {"imul", "mul"},
                                                                       {"multiply", "mul"},
                                                                       {"truediv", "div"},
                                                                       {"itruediv", "div"},
                                                                       {"idiv", "div"},
                                                                       {"divide", "div"},
                                                                       {"truedivide", "div"},
                                                                       {"realdiv", "div"},
                                                                       {"mm", "matmul"},
                                                                       {"bmm", "matmul"},
                                                                       {"batchmatmul", "matmul"},
                                                                       {"dense", "linear"},
                                                                       {"negative", "neg"},
                                                                       {"concat", "cat"},
                                                                       {"swish", "silu"},
                                                                       {"absolute", "abs"},
                                                                       {"clip", "clamp"},
                                                                       {"fastgelu", "quickgelu"},
                                                                       {"scaleddotproductattention", "attention"},
                                                                       {"bidense", "bilinear"},
                                                                       {"swapaxes", "transpose"},
                                                                       {"asnumpy", "numpy"},
                                                                       {"gatherelements", "gather"},
                                                                       {"equal", "eq"}};

// Each row lists plain types. A star at an end of a word stands for any text, and a word after ! rules types out.
struct TraitRow {
  Trait trait;
  std::string_view anywhere;
  std::string_view functions;  // These are further ones, among functions and collectives.
  std::string_view collectives;
};
constexpr TraitRow kTraits[] = {
    {Trait::kAllocates, "", "empty* newempty*"},
    {Trait::kOverwrites, "", "copy fill zero uniform normal bernoulli random exponential *like new*",
     "*recv* *gather* *scatter* *alltoall* *broadcast*"},
    {Trait::kRandom, "*dropout* *droppath* *stochasticdepth*",
     "rand* uniform normal bernoulli exponential multinomial poisson gumbelsoftmax"},
    {Trait::kDropout, "*dropout*"},
    {Trait::kGate, "*relu* *maxpool* *hardtanh* *hardswish* *hardsigmoid*",
     "abs clamp max min amax amin maximum minimum topk sort"},
    {Trait::kSteps, "", "round floor ceil trunc sign floordivide floordiv remainder fmod *quant*"},
    {Trait::kRecodes, "*quant*"},
    {Trait::kCommunicates, "", "", "*send* *recv* *broadcast* *reduce* *gather* *scatter* *alltoall*"},
    {Trait::kMatrixProduct, "!convert* *linear conv* *mm matmul"},
    {Trait::kAttention, "*attention*"},
    // Every class of such a model may have Moe in its name, as Qwen2MoeAttention has.
    {Trait::kExperts, "*moe *expert* *moeblock* *moelayer*"},
    {Trait::kNotInMsprobe, "",
     "cat stack getitem invert neg copy zero zeros ones full arange repeat tril triu send isend rand randn randint "
     "tile repeatinterleave *like new* foreach*"},
    {Trait::kPacks, "",
     "add cat chunk clone contiguous copy detach div empty emptylike flatten float getitem mul narrow permute reshape "
     "split squeeze stack to transpose unsqueeze view viewas zeros zeroslike"},
};

// Of these two, the first row that fits counts.
constexpr std::pair<Propagation, std::string_view> kPropagation[] = {
    {Propagation::kProduct, "!convert* *conv* *matmul* *gemm* *fullyconnection* *innerproduct*"},
    {Propagation::kQuantizing, "!*dequant* !*antiquant* *quant*"},
    {Propagation::kCentring, "*batchnorm* *bninfer* *layernorm* *instancenorm* *groupnorm*"},
    {Propagation::kSelecting, "*nonzero* *nonmaxsuppression* *nms* *unique* *compress*"},
    {Propagation::kExponential, "exp softmax*"},
    {Propagation::kAdditive,
     "*add* *sub* *eltwise* *relu* *gelu* *swish* *silu* *tanh* *sigmoid* *clip* *clamp* *pool* *reduce* *slice* "
     "*split* *gather* *logsoftmax* *sin* *cos*"},
};
constexpr std::pair<uint32_t, std::string_view> kWeights[] = {
    {0b101, "addmm"},
    {0b11110, "batchnorm instancenorm"},
    {0b1100, "layernorm groupnorm"},
    {0b110, "!convert* linear rmsnorm conv*"},
    {0b10, "embedding prelu"},
};

bool IsListed(std::string_view type, std::string_view words) {
  for (std::string_view word : ListItems(words, ' ')) {
    const bool rules_out = word.starts_with('!');
    word.remove_prefix(rules_out ? 1 : 0);
    const bool any_start = word.starts_with('*');
    const bool any_end = word.ends_with('*');
    word = word.substr(any_start ? 1 : 0, word.size() - (any_start ? 1 : 0) - (any_end ? 1 : 0));
    if (any_start ? (any_end ? Contains(type, word) : type.ends_with(word))
        : any_end ? type.starts_with(word)
                  : type == word)
      return !rules_out;
  }
  return false;
}

template <typename Entry, size_t kRows>
Entry FirstListed(std::string_view type, const std::pair<Entry, std::string_view> (&rows)[kRows]) {
  const auto* row = std::ranges::find_if(rows, [&](const auto& each) { return IsListed(type, each.second); });
  return row == std::end(rows) ? Entry() : row->first;
}

}  // namespace

std::string PlainType(std::string_view type) {
  std::string plain = Lowercase(type.starts_with("npu_") ? type.substr(4) : type);
  std::erase(plain, '_');
  for (const auto& [spelling, meaning] : kSynonyms) {
    if (plain == spelling) return std::string(meaning);
  }
  return plain;
}

std::string PlainClass(std::string_view type) {
  constexpr std::string_view kSuffix = "activation";
  std::string plain = PlainType(type);
  if (plain.ends_with(kSuffix)) plain.resize(plain.size() - kSuffix.size());
  return plain;
}

OperatorTraits LookUpTraits(std::string_view plain_type, Namespace space) {
  OperatorTraits found{.type = plain_type,
                       .weights = space == Namespace::kModules ? 0 : FirstListed(plain_type, kWeights),
                       .propagation = FirstListed(plain_type, kPropagation)};
  for (const TraitRow& row : kTraits) {
    if (IsListed(plain_type, row.anywhere) || (space != Namespace::kModules && IsListed(plain_type, row.functions)) ||
        (space == Namespace::kCollectives && IsListed(plain_type, row.collectives)))
      found.traits |= 1U << static_cast<int>(row.trait);
  }
  return found;
}

}  // namespace opdiff
