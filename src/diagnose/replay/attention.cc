// Scaled dot-product attention and rotary embedding, in PyTorch's and torch_npu's forms.
#include <cmath>
#include <limits>
#include <utility>

#include "diagnose/replay/formula.h"
#include "diagnose/replay/products.h"
#include "run/operators.h"

namespace opdiff::replay {
namespace {

constexpr Operand kQuery = {0, "query"};
constexpr Operand kKey = {1, "key"};
constexpr Operand kValue = {2, "value"};
constexpr double kHidden = -std::numeric_limits<double>::infinity();

// How [batch, heads, tokens, width] is stored: BNSD, BSND, BSH or SBH, where H is heads times width.
struct Layout {
  std::string_view name = "BNSD";
  int64_t head_width = 0;

  Array ToHeads(const Array& x) const {
    if (name == "BNSD")
      return x.rank() == 4 ? x : x.Reshaped({-1, x.rank() > 2 ? x.Length(-3) : 1, x.Length(-2), x.Length(-1)});
    const Array split = name == "BSND" ? x : x.Reshaped({x.Length(0), x.Length(1), -1, head_width});
    return Permute(split, name == "SBH" ? std::vector<size_t>{1, 2, 0, 3} : std::vector<size_t>{0, 2, 1, 3});
  }

  Array FromHeads(const Array& x) const {
    if (name == "BNSD") return x;
    return Permute(x, name == "SBH" ? std::vector<size_t>{2, 0, 1, 3} : std::vector<size_t>{0, 2, 1, 3});
  }
};

// Several query heads may share one key head, so all operands are [batch, key heads, heads that share, tokens, width].
struct Attention {
  Layout layout;
  Array query;
  Array key;
  Array value;
  double scale = 1;
  Array bias = 0;  // Added to the scaled scores, which are [batch, heads, queries, keys].
  // One more score for each head, which takes a share of the softmax and has no value.
  std::optional<Array> sink;

  Array Grouped(const Array& x) const { return x.Reshaped({x.Length(0), key.Length(1), -1, x.Length(2), x.Length(3)}); }
  Shape ScoresShape() const { return {query.Length(0), query.Length(1), query.Length(2), key.Length(2)}; }
  double Work() const { return static_cast<double>(query.size()) * static_cast<double>(key.Length(2)); }

  Array Scores(const Array& queries, const Array& biases) const {
    return Matmul(Grouped(queries), Grouped(key), true) * scale + Grouped(biases);
  }

  Array Weights(const Array& queries, const Array& biases) const {
    const Array scores = Scores(queries, biases);
    if (!sink) return Softmax(scores);
    // The keys together get sigmoid(logsumexp(scores) - sink).
    const Array totals = MapRows(scores, [](double* row, size_t width) {
      const double top = *std::max_element(row, row + width);
      double sum = 0;
      for (size_t i = 0; i < width; ++i) sum += std::exp(row[i] - top);
      std::fill_n(row, width, top + std::log(sum));
    });
    const Array sinks = Grouped(sink->Reshaped({1, query.Length(1), 1, 1}));
    return Softmax(scores) * Map(sinks - totals, [](double lead) { return 1 / (1 + std::exp(lead)); });
  }

  // Long sequences are sampled. Each head takes other rows, so that between them they touch every token.
  Array Forward(Call& call) const {
    constexpr double kAffordableWork = 3e7;
    const int64_t tokens = query.Length(2);
    const auto stride = call.whole() ? 1 : std::min(tokens, 1 + static_cast<int64_t>(Work() / kAffordableWork));
    Require(Work() / static_cast<double>(stride) < 4e9);
    const auto sample = [=](const Array& x) {
      if (stride == 1) return x;
      const auto kept = static_cast<uint64_t>((tokens + stride - 1) / stride);
      const auto step = static_cast<uint64_t>(stride);
      const auto all = static_cast<uint64_t>(tokens);
      return GatherRows(x, {x.Length(0), x.Length(1), static_cast<int64_t>(kept), x.Length(3)}, 1,
                        [=, width = static_cast<uint64_t>(x.Length(3))](uint64_t row) {
                          const uint64_t head = row / kept;
                          return (head * all + (row % kept * step + head) % all) * width;
                        });
    };
    const Array sampled = sample(query);
    Array heads = Matmul(Weights(sampled, sample(Broadcast(bias, ScoresShape()))), Grouped(value))
                      .Reshaped({sampled.Length(0), sampled.Length(1), sampled.Length(2), -1});
    if (stride == 1) return layout.FromHeads(heads);
    call.ViewOutput([sample, stored = layout](const Array& output) { return sample(stored.ToHeads(output)); });
    return heads;
  }

  Array Backward(Call& call) const {
    Require(Work() < kMostWork / 20);  // It takes several products, and an exponential for each score.
    const Array gradient = Grouped(layout.ToHeads(call.Gradient()));
    const Array weights = Weights(query, Broadcast(bias, ScoresShape()));
    const auto stored = [&](const Array& grouped, const Array& like) {
      return layout.FromHeads(SumTo(grouped, Grouped(like).shape()).Reshaped(like.shape()));
    };
    if (call.Wants(kValue)) return stored(TransposedMatmul(weights, gradient), value);
    const Array scores = SoftmaxBackward(weights, Matmul(gradient, Grouped(value), true)) * scale;
    if (call.Wants(kKey)) return stored(TransposedMatmul(scores, Grouped(query)), key);
    Require(call.Wants(kQuery));
    return stored(Matmul(scores, Grouped(key)), query);
  }
};

Attention InLayout(Call& call, const Layout& layout) {
  Require(!call.IsModule());
  return {layout, layout.ToHeads(call.Get(kQuery)), layout.ToHeads(call.Get(kKey)), layout.ToHeads(call.Get(kValue))};
}

// Query i sees keys i - before to i + after.
Array Band(const Attention& attention, int64_t before, int64_t after) {
  const int64_t keys = attention.key.Length(2);
  return {{attention.query.Length(2), keys}, [=](uint64_t first, size_t count, double* out) {
            for (size_t i = 0; i < count; ++i) {
              const auto at = static_cast<int64_t>(first + i);
              const int64_t ahead = at % keys - at / keys;
              out[i] = ahead < -before || ahead > after ? kHidden : 0;
            }
          }};
}
constexpr int64_t kUnlimited = std::numeric_limits<int32_t>::max();

Attention DotProductAttention(Call& call) {
  constexpr Operand kMask = {3, "attn_mask"};
  Require(call.Number({4, "dropout_p"}, 0) == 0);
  call.Ignore({{7, "enable_gqa"}});
  Attention attention = InLayout(call, {});
  attention.scale = call.Number({6, "scale"}, 1 / std::sqrt(static_cast<double>(attention.query.Length(3))));
  attention.bias = call.Get(kMask, 0);
  if (call.TypeOf(kMask) == DType::kBool)
    attention.bias = Map(attention.bias, [](double seen) { return seen != 0 ? 0 : kHidden; });
  if (call.Flag({5, "is_causal"}, false)) attention.bias = attention.bias + Band(attention, kUnlimited, 0);
  return attention;
}

// softmax(mask(scale * (pse + q k^T))) v, where the mask is true for what is hidden.
Attention FusionAttention(Call& call) {
  constexpr Operand kMask = {7, "atten_mask"};
  constexpr Operand kSink = {20, "sink"};
  const int64_t before = call.Integer({10, "pre_tockens"}, kUnlimited);
  const int64_t after = call.Integer({11, "next_tockens"}, kUnlimited);
  const int64_t heads = call.Integer({3, "head_num"}, 0);
  const int64_t mode = call.Integer({16, "sparse_mode"}, 0);
  Require(heads > 0 && mode >= 0 && mode <= 4 && call.Number({9, "keep_prob"}, 1) == 1);
  // These choose a kernel, or bear only on dropout and on the later outputs.
  call.Ignore({{12, "inner_precise"}, {17, "gen_mask_parallel"}, {18, "sync"}});
  call.Ignore({{19, "softmax_layout"}, {22, "seed"}, {23, "offset"}});
  const std::string_view layout = call.Mode({4, "input_layout"}, {"BNSD", "BSND", "BSH", "SBH"});
  Attention attention = InLayout(call, {layout, call.Get(kQuery).Length(-1) / heads});
  if (call.Has(kSink)) attention.sink = call.Get(kSink);
  attention.scale = call.Number({8, "scale"}, 1);
  attention.bias = call.Get({5, "pse"}, 0) * attention.scale;
  if (!call.Has(kMask)) return attention;
  // From mode 2 on the mask is a stand-in of fixed size. Modes 3 and 4 count from the last key.
  if (mode <= 1)
    attention.bias = attention.bias + Map(call.Get(kMask), [](double hidden) { return hidden != 0 ? kHidden : 0; });
  const int64_t shift = mode >= 3 ? attention.key.Length(2) - attention.query.Length(2) : 0;
  const bool banded = mode == 0 || mode == 4;
  const Array band = Band(attention, (banded ? before : kUnlimited) - shift, (banded ? after : 0) + shift);
  if (mode != 1) attention.bias = attention.bias + band;
  return attention;
}

constexpr Operand kCosines = {1, "r1"};
constexpr Operand kSines = {2, "r2"};
constexpr Operand kMatrix = {4, "rotate"};

// Turns each pair (a, b) into (-b, a). The two lie half a row apart, or a quarter, or are neighbours. A matrix takes
// the place of all that.
Array QuarterTurn(Call& call, const Array& x) {
  const std::string_view mode = call.Mode({3, "rotary_mode"}, {"half", "interleave", "quarter"});
  if (call.Has(kMatrix)) return Matmul(x, call.Get(kMatrix));
  const auto reach = static_cast<size_t>(mode == "interleave" ? 1 : x.Length(-1) / (mode == "half" ? 2 : 4));
  Require(reach > 0 && static_cast<size_t>(x.Length(-1)) % (2 * reach) == 0);
  return MapRows(x, [=](double* row, size_t width) {
    for (size_t start = 0; start < width; start += 2 * reach) {
      for (size_t i = start; i < start + reach; ++i) row[i + reach] = std::exchange(row[i], -row[i + reach]);
    }
  });
}

Array Rotary(Call& call) {
  const Array x = call.Get(kInput);
  return x * call.Get(kCosines) + QuarterTurn(call, x) * call.Get(kSines);
}

Array RotaryBackward(Call& call) {
  Require(!call.Has(kMatrix));  // torch_npu has no gradient for it.
  const Array gradient = call.Gradient();
  if (call.Wants(kInput)) return gradient * call.Get(kCosines) - QuarterTurn(call, gradient * call.Get(kSines));
  const Array x = call.Get(kInput);
  return SumTo(gradient * (call.Wants(kCosines) ? x : QuarterTurn(call, x)), call.output().shape());
}

template <Attention (*kDescribe)(Call&)>
constexpr Formula Attending(std::string_view type) {
  return {type, [](Call& call) { return kDescribe(call).Forward(call); },
          [](Call& call) { return kDescribe(call).Backward(call); }};
}

constexpr Formula kFormulas[] = {
    Attending<DotProductAttention>("attention"),
    Attending<FusionAttention>("fusionattention"),
    {"rotarymul", Rotary, RotaryBackward},
};

}  // namespace

Array AttentionScores(const Run& run, const Operator& op) {
  const Formula* formula = FindFormula(op);
  Require(formula == &kFormulas[0] || formula == &kFormulas[1]);
  Call call({&run, &op, nullptr, FirstTensor(op, Role::kOutput)}, {});
  const Attention attention = formula == &kFormulas[0] ? DotProductAttention(call) : FusionAttention(call);
  call.RequireKnownArguments(formula->forward);
  return attention.Scores(attention.query, Broadcast(attention.bias, attention.ScoresShape()))
      .Reshaped(attention.ScoresShape());
}

std::span<const Formula> AttentionFormulas() { return kFormulas; }

}  // namespace opdiff::replay
