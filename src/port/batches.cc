#include "port/batches.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/text.h"
#include "run/operators.h"
#include "tensor/blocks.h"
#include "tensor/mask.h"

namespace opdiff::port {
namespace {

// Two rows that are further apart than this are not one token's.
constexpr double kSameToken = 0.05;
// So many elements of a row tell its token.
constexpr size_t kKeyElements = 32;
// The first tensor of one side may be any of so many of the other's.
constexpr size_t kFirstTensors = 6;

std::vector<int64_t> ReadIntegers(const Run& run, const Value& value) {
  const std::vector<double> numbers = ReadNumbers<double>(*Instance{&run, &value}.Open(), 0, value.elements());
  std::vector<int64_t> integers(numbers.size());
  std::ranges::transform(numbers, integers.begin(),
                         [](double number) { return std::abs(number) < 0x1p62 ? std::llround(number) : 0; });
  return integers;
}

bool MayBeIds(const Value& value) {
  return HoldsIntegers(value) && SizeOf(*value.dtype()) > 1 && value.shape().size() <= 2 && value.elements() > 0 &&
         !value.file.empty();
}

std::string_view NameOf(const Run& run, const Value& value) {
  return value.role == Role::kInput ? value.slot : run.OperatorOf(value).stem;
}
Purpose PurposeIn(const Pass& pass, const Value& value) { return PurposeOf(NameOf(*pass.run, value)); }

const Value* FindIds(const Pass& pass, const std::vector<const Value*>& given) {
  const auto is_other = [&](const Value* value) {
    return !MayBeIds(*value) || PurposeIn(pass, *value) < Purpose::kIds;
  };
  const auto named = std::ranges::find_if(
      given, [&](const Value* value) { return !is_other(value) && PurposeIn(pass, *value) == Purpose::kIds; });
  if (named != given.end()) return *named;
  // Integers beside an image are labels or time steps.
  const auto first =
      std::ranges::find_if(given, [&](const Value* value) { return HoldsFloats(*value) || !is_other(value); });
  return first == given.end() || HoldsFloats(**first) ? nullptr : *first;
}

// A model may work its positions out itself, and hand them to its layers.
void ReadPositions(const Pass& pass, std::vector<const Value*> given, Batch& batch) {
  for (const Operator& op : pass.ops) {
    for (const Value& value : op.kind == OpKind::kModule ? op.values : std::span<const Value>()) {
      if (value.role == Role::kInput && value.IsTensor() && Contains(value.slot, "pos")) given.push_back(&value);
    }
  }
  for (const Value* value : given) {
    const auto count = static_cast<int64_t>(value->elements());
    if (!MayBeIds(*value) || PurposeIn(pass, *value) != Purpose::kPositions ||
        (count != batch.tokens() && count != batch.length))
      continue;
    const std::vector<int64_t> positions = ReadIntegers(*pass.run, *value);
    for (int64_t token = 0; token < batch.tokens(); ++token) batch.positions.push_back(positions[token % count]);
    return;
  }
}

// In a mask of queries against keys, a token is padding if it may not see itself. A first query that sees every key
// has been let to, as it would see none.
void ReadFullMask(const Instance& mask, Batch& batch) {
  const Shape& shape = mask.value->shape();
  const TensorPtr tensor = mask.Open();
  const auto sees = [&](int64_t token, int64_t key) {
    const int64_t row = token / batch.length * shape[1] * shape[2] + token % batch.length;
    const double entry = ReadNumbers<double>(*tensor, static_cast<uint64_t>(row * shape[3] + key), 1)[0];
    return HoldsFloats(*mask.value) ? entry > kShallowMask : entry != 0;
  };
  batch.padded.clear();
  for (int64_t token = 0; token < batch.tokens(); ++token) {
    const int64_t own = token % batch.length;
    const int64_t last = token - own + batch.length - 1;
    batch.padded.push_back(!sees(token, own) || (token != last && sees(token, batch.length - 1) && !sees(last, own)));
  }
}

// A mask also covers the tokens that are in the cache, which come first.
void ReadPadding(const Pass& pass, const std::vector<const Value*>& given, Batch& batch) {
  for (const Value* value : given) {
    batch.continues = batch.continues || (IsCached(*value) && HoldsFloats(*value) && value->elements() > 0);
    const Shape& shape = value->shape();
    // Only where the cache is empty do a token's key and its query have one index.
    const bool starts =
        batch.length > 1 && !batch.positions.empty() && std::ranges::max(batch.positions) < batch.length;
    if (starts && PurposeIn(pass, *value) == Purpose::kMask && shape.size() == 4 && shape[0] == batch.rows &&
        shape[1] > 0 && shape[2] == batch.length && shape[3] >= batch.length && !value->file.empty() && value->dtype())
      ReadFullMask({pass.run, value}, batch);
    if (PurposeIn(pass, *value) != Purpose::kMask || shape.size() != 2 || shape[0] != batch.rows ||
        shape[1] < batch.length || value->file.empty() || !value->dtype() || IsComplex(*value->dtype()))
      continue;
    const std::vector<int64_t> mask = ReadIntegers(*pass.run, *value);
    // Some models mark the padding, and others all the rest. Those that do the first say so.
    const bool marks_padding = Contains(NameOf(*pass.run, *value), "pad") || std::ranges::min(mask) < 0;
    batch.continues = batch.continues || shape[1] > batch.length;
    batch.padded.clear();
    for (int64_t token = 0; token < batch.tokens(); ++token) {
      const int64_t at = (token / batch.length + 1) * shape[1] - batch.length + token % batch.length;
      batch.padded.push_back((mask[at] != 0) == marks_padding);
    }
  }
}

void ReadContext(const Pass& pass, Batch& batch) {
  const std::vector<const Value*> given = GivenValues(pass);
  batch.continues = batch.length == 1;
  ReadPositions(pass, given, batch);
  ReadPadding(pass, given, batch);
}

std::vector<uint32_t> FirstFloats(const Graph& graph, size_t most) {
  std::vector<uint32_t> first;
  for (uint32_t node = 0; node < graph.nodes.size() && first.size() < most; ++node) {
    const Value& value = graph.nodes[node].value();
    if (graph.nodes[node].In(0) != nullptr && HoldsFloats(value) && !IsComplex(*value.dtype()) &&
        !value.shape().empty() && !IsCached(value) && (value.shape().size() > 1 || graph.nodes[node].is_given))
      first.push_back(node);
  }
  return first;
}

// By pass, a token for each row along the last axis, or for each sample. Passes that lack the node have none.
std::vector<Batch> BatchesOf(const Graph& graph, uint32_t node, TokenKind kind) {
  std::vector<Batch> batches(graph.passes.size());
  for (const Instance& instance : graph.nodes[node].instances) {
    const Shape& shape = instance.value->shape();
    Batch& batch = batches[instance.pass];
    batch.given = node;
    batch.rows = shape.size() > (kind == TokenKind::kSamples ? 1 : 2) ? shape[0] : 1;
    batch.length = 1;
    if (kind == TokenKind::kSamples || shape.empty()) continue;
    batch.length = static_cast<int64_t>(instance.value->elements()) / shape.back() / batch.rows;
    ReadContext(graph.passes[instance.pass], batch);
  }
  return batches;
}

using Key = std::vector<double>;

// A sample may have its channels first or last, so its key must not depend on the order of its elements.
Key KeyOf(const Tensor& tensor, uint64_t first, uint64_t count, TokenKind kind) {
  if (kind != TokenKind::kSamples) return ReadNumbers<double>(tensor, first, std::min<uint64_t>(count, kKeyElements));
  constexpr uint64_t kBlock = 16 << 10;
  Key key(4);
  for (uint64_t at = 0; at < count; at += kBlock) {
    for (const double x : ReadNumbers<double>(tensor, first + at, std::min(kBlock, count - at))) {
      key[0] += x;
      key[1] += std::abs(x);
      key[2] += std::sqrt(std::abs(x));
      key[3] += x * std::abs(x);
    }
  }
  return key;
}

// One for each token of each pass, in order. It is empty if the node does not have a row for each.
std::vector<Key> KeysOf(const Node& node, const std::vector<Batch>& batches, TokenKind kind) {
  std::vector<Key> keys;
  for (uint32_t pass = 0; pass < batches.size(); ++pass) {
    const auto tokens = static_cast<uint64_t>(batches[pass].tokens());
    const Instance* instance = node.In(pass);
    if (tokens == 0) continue;
    if (instance == nullptr || instance->value->elements() % tokens != 0) return {};
    const TensorPtr tensor = instance->Open();
    const uint64_t width = tensor->elements() / tokens;
    for (uint64_t token = 0; token < tokens; ++token) keys.push_back(KeyOf(*tensor, token * width, width, kind));
  }
  return keys;
}

// Finds the nearest key. They are sorted by their first number, so the search ends where that alone is too far off.
class KeyIndex {
 public:
  explicit KeyIndex(const std::vector<Key>& keys) : keys_(keys), order_(keys.size()) {
    std::iota(order_.begin(), order_.end(), 0);
    std::erase_if(order_, [&](size_t key) { return !std::isfinite(keys[key][0]); });
    std::ranges::stable_sort(order_, {}, [&](size_t key) { return keys[key][0]; });
    const auto are_one = [&](size_t a, size_t b) { return keys[a] == keys[b]; };
    order_.erase(std::unique(order_.begin(), order_.end(), are_one), order_.end());
  }

  // The first among equals.
  std::optional<size_t> Nearest(const Key& key) const {
    double least = kSameToken * kSameToken * std::inner_product(key.begin(), key.end(), key.begin(), 0.0);
    std::optional<size_t> nearest;
    const auto visit = [&](size_t other) {
      const Key& known = keys_[other];
      if (!(std::pow(known[0] - key[0], 2) <= least) || known.size() != key.size()) return false;
      double squares = 0;
      for (size_t i = 0; i < key.size() && squares <= least; ++i) squares += (known[i] - key[i]) * (known[i] - key[i]);
      if (squares < least || (squares == least && other < nearest.value_or(SIZE_MAX)))
        std::tie(least, nearest) = std::pair(squares, other);
      return true;
    };
    const auto middle = std::ranges::lower_bound(order_, key[0], {}, [&](size_t other) { return keys_[other][0]; });
    for (auto at = middle; at != order_.end() && visit(*at);) ++at;
    for (auto at = middle; at != order_.begin() && visit(*(at - 1));) --at;
    return nearest;
  }

 private:
  const std::vector<Key>& keys_;
  std::vector<size_t> order_;
};

std::vector<int64_t> AllIds(const std::vector<Batch>& batches) {
  std::vector<int64_t> ids;
  for (const Batch& batch : batches) ids.insert(ids.end(), batch.ids.begin(), batch.ids.end());
  return ids;
}

void SetIds(std::span<const int64_t> ids, std::vector<Batch>& batches) {
  for (Batch& batch : batches) {
    batch.ids.assign(ids.begin(), ids.begin() + batch.tokens());
    ids = ids.subspan(batch.ids.size());
  }
}

// For each key, the id of the nearest known one, or else a negative number of its own.
std::vector<int64_t> IdsOf(const std::vector<Key>& keys, const std::vector<Key>& known,
                           const std::vector<int64_t>& ids) {
  const KeyIndex index(known);
  std::vector<int64_t> found;
  for (const Key& key : keys) {
    const std::optional<size_t> nearest = index.Nearest(key);
    found.push_back(nearest ? ids[*nearest] : -1 - std::ssize(found));
  }
  return found;
}

size_t CountFound(const std::vector<int64_t>& ids) {
  return static_cast<size_t>(std::ranges::count_if(ids, [](int64_t id) { return id >= 0; }));
}

// Gives the side `lacks` ids, by setting its first tensor against the first few of the other side. If the contents do
// not tell, equally many tokens pair in order, so that a wrong first tensor can be found.
void InferIds(const std::array<Graph, 2>& graphs, size_t lacks, uint32_t first, Batches& batches) {
  std::vector<Batch>& own = batches.sides[lacks];
  const std::vector<int64_t> ids = AllIds(batches.sides[1 - lacks]);
  const std::vector<Key> keys = KeysOf(graphs[lacks].nodes[first], own, batches.kind);
  std::vector<int64_t> best = IdsOf(keys, {}, ids);
  for (const uint32_t node : FirstFloats(graphs[1 - lacks], kFirstTensors)) {
    const std::vector<Key> known = KeysOf(graphs[1 - lacks].nodes[node], batches.sides[1 - lacks], batches.kind);
    std::vector<int64_t> found = IdsOf(keys, known, ids);
    if (CountFound(found) > CountFound(best)) best = std::move(found);
    if (CountFound(best) == keys.size()) break;
  }
  // Samples have so few numbers for a key that they keep their order unless each finds one of its own.
  const bool tells = batches.kind == TokenKind::kSamples
                         ? std::multiset(best.begin(), best.end()) == std::multiset(ids.begin(), ids.end())
                         : 2 * CountFound(best) > keys.size();
  SetIds(!tells && keys.size() == ids.size() ? ids : best, own);
}

std::vector<Shape> ShapesOf(const Node& node) {
  std::vector<Shape> shapes;
  for (const Instance& instance : node.instances) shapes.push_back(instance.value->shape());
  return shapes;
}

int64_t CountTokens(const std::vector<Batch>& batches) {
  return std::transform_reduce(batches.begin(), batches.end(), int64_t{0}, std::plus(), std::mem_fn(&Batch::tokens));
}

// Vectors are taken for tokens only if the two sides cut them up in other ways.
Batches WithoutIds(const std::array<Graph, 2>& graphs, const std::array<uint32_t, 2>& first) {
  const Node& target = graphs[kTarget].nodes[first[kTarget]];
  const Node& golden = graphs[kGolden].nodes[first[kGolden]];
  const Shape& own = target.value().shape();
  const Shape& other = golden.value().shape();
  const bool are_vectors =
      std::max(own.size(), other.size()) <= 3 && own.back() == other.back() && ShapesOf(target) != ShapesOf(golden);
  Batches batches{are_vectors ? TokenKind::kVectors : TokenKind::kSamples};
  for (const size_t side : {kTarget, kGolden}) batches.sides[side] = BatchesOf(graphs[side], first[side], batches.kind);
  // One side may leave out the axis of a batch of one.
  if (!are_vectors && CountTokens(batches.sides[kTarget]) != CountTokens(batches.sides[kGolden]) &&
      target.instances.size() == golden.instances.size() && std::min(own[0], other[0]) == 1 &&
      own.size() != other.size()) {
    for (std::vector<Batch>& side : batches.sides) {
      for (Batch& batch : side) batch.rows = std::min<int64_t>(batch.rows, 1);
    }
  }
  const std::vector<Key> keys = KeysOf(golden, batches.sides[kGolden], batches.kind);
  std::vector<int64_t> ids(static_cast<size_t>(CountTokens(batches.sides[kGolden])));
  std::iota(ids.begin(), ids.end(), 0);
  std::vector<int64_t> first_equal = IdsOf(keys, keys, ids);
  SetIds(CountFound(first_equal) == ids.size() ? first_equal : ids, batches.sides[kGolden]);
  InferIds(graphs, kTarget, first[kTarget], batches);
  return batches;
}

}  // namespace

Purpose PurposeOf(std::string_view name) {
  constexpr std::pair<std::string_view, Purpose> kWords[] = {{"mask", Purpose::kMask},  {"pos", Purpose::kPositions},
                                                             {"type", Purpose::kTypes}, {"label", Purpose::kLabels},
                                                             {"ids", Purpose::kIds},    {"token", Purpose::kIds}};
  const std::string lower = Lowercase(name);
  const auto* found = std::ranges::find_if(kWords, [&](const auto& word) { return Contains(lower, word.first); });
  return found == std::end(kWords) ? Purpose::kUnknown : found->second;
}

std::vector<const Value*> GivenValues(const Pass& pass) {
  std::vector<const Value*> given;
  const auto model = std::ranges::find_if(pass.ops, IsModelCall);
  if (model != pass.ops.end()) {
    for (const Value& value : model->values) {
      if (value.role == Role::kInput && value.IsTensor()) given.push_back(&value);
    }
    return given;
  }
  for (const Operator& op : pass.ops) {
    const Value* value =
        FirstTensor(op, op.kind == OpKind::kSaved || pass.run->compiled ? Role::kOutput : Role::kInput);
    if (value == nullptr) continue;
    if (pass.run->lists_all_nodes ? op.type != "Input" : HoldsFloats(*value)) break;
    given.push_back(value);
  }
  return given;
}

std::vector<Batch> ReadIds(const Graph& graph) {
  std::vector<Batch> batches;
  for (const Pass& pass : graph.passes) {
    const Value* ids = FindIds(pass, GivenValues(pass));
    if (ids == nullptr && batches.empty()) break;
    Batch& batch = batches.emplace_back();
    if (ids == nullptr) continue;
    batch.rows = ids->shape().size() == 2 ? ids->shape()[0] : 1;
    batch.length = static_cast<int64_t>(ids->elements()) / batch.rows;
    batch.ids = ReadIntegers(*pass.run, *ids);
    batch.given = graph.NodeOf(*ids);
    ReadContext(pass, batch);
  }
  return batches;
}

Batches ReadBatches(const std::array<Graph, 2>& graphs) {
  Batches batches{.sides = {ReadIds(graphs[kTarget]), ReadIds(graphs[kGolden])}};
  if (!batches.sides[kTarget].empty() && !batches.sides[kGolden].empty()) return batches;
  const std::array first = {FirstFloats(graphs[kTarget], 1), FirstFloats(graphs[kGolden], 1)};
  if (first[kTarget].empty() || first[kGolden].empty()) return {};
  if (batches.sides[kTarget].empty() && batches.sides[kGolden].empty())
    return WithoutIds(graphs, {first[kTarget][0], first[kGolden][0]});
  const size_t lacks = batches.sides[kTarget].empty() ? kTarget : kGolden;
  batches.kind = TokenKind::kVectors;
  batches.sides[lacks] = BatchesOf(graphs[lacks], first[lacks][0], batches.kind);
  InferIds(graphs, lacks, first[lacks][0], batches);
  return batches;
}

}  // namespace opdiff::port
