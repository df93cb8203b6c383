#include "match/graph_match.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "run/run.h"

namespace opdiff {
namespace {

// The edges of a run that has them, in both directions. A tensor is known by the output that it is.
class GraphEdges {
 public:
  explicit GraphEdges(const Run& run) : by_id_(run.value_count()), readers_(run.value_count()) {
    for (const Operator& op : run.ops) {
      for (const Value& value : op.values) {
        by_id_[value.id] = &value;
        if (value.role == Role::kOutput) outputs_.push_back(&value);
        if (value.producer != kNoIndex) readers_[value.producer].push_back(value.op);
      }
    }
  }

  const std::vector<const Value*>& outputs() const { return outputs_; }
  const Value& ById(uint32_t id) const { return *by_id_[id]; }
  const std::vector<uint32_t>& ReadersOf(const Value& output) const { return readers_[output.id]; }

  std::vector<const Value*> InputsOf(const Operator& op) const {
    std::vector<const Value*> inputs;
    for (const Value& value : op.values) {
      if (value.producer != kNoIndex) inputs.push_back(by_id_[value.producer]);
    }
    return inputs;
  }

 private:
  std::vector<const Value*> by_id_;
  std::vector<const Value*> outputs_;
  std::vector<std::vector<uint32_t>> readers_;
};

// A fused attention stands for about 50 operators.
constexpr size_t kReachOps = 160;

// Distances are multiplied by these, so values overrule a name or an edge only if they are several times nearer.
constexpr double kNamedTwin = 0.1;
constexpr double kNamed = 0.27;
constexpr double kTwin = 0.33;
constexpr double kSameKind = 0.6;
constexpr double kTaken = 3;

// Unrelated tensors are at a distance of 1 or more.
constexpr double kRelated = 0.5;
constexpr double kFloatSlack = 0.02;
constexpr double kRecastSlack = 0.3;

class Matcher {
 public:
  Matcher(const Run& target, const Run& golden, GraphPartners partners, const TensorDistance& distance)
      : target_(target),
        golden_(golden),
        target_edges_(target),
        golden_edges_(golden),
        distance_(distance),
        partners_(std::move(partners)),
        sources_(target.value_count()),
        taken_(golden.value_count()) {
    for (const Value* value : golden_edges_.outputs()) by_name_[golden.tensor_names[value->id]] = value;
    for (const Value* value : target_edges_.outputs()) target_names_.insert(target.tensor_names[value->id]);
  }

  GraphPartners Match() && {
    for (const Value* value : target_edges_.outputs()) {
      Source& source = sources_[value->id] = SourceOf(target_.OperatorOf(*value));
      const Value*& partner = partners_[value->id];
      if (partner == nullptr && !value->file.empty() && !IsSuperseded(*value)) partner = Choose(*value, source);
      if (partner == nullptr) continue;
      taken_[partner->id] = true;
      if (const auto named = by_name_.find(target_.tensor_names[value->id]); named != by_name_.end())
        ++(named->second == partner ? names_kept_ : names_overruled_);
      source = {partner, Distance(*value, *partner)};
    }
    return std::move(partners_);
  }

 private:
  // The last paired tensor on the way to a value, preferring data to shapes and indices.
  struct Source {
    const Value* golden = nullptr;
    double distance = 0;
    bool recast = false;  // Something since then was fused or quantized.
  };

  // Where a value comes from, if changes of number format are passed over.
  struct Origin {
    const Value* value = nullptr;
    const Value* named = nullptr;   // The golden's tensor with the first name on the way.
    const Value* copied = nullptr;  // The partner of `value`, if that was reached by such changes.
  };

  Source SourceOf(const Operator& op) const {
    Source last;
    bool recast = FamilyOf(op.type) != op.type || op.type.ends_with("uantizeLinear");
    const auto order = [](const Source& source) { return std::pair(HoldsFloats(*source.golden), source.golden->id); };
    for (const Value* input : target_edges_.InputsOf(op)) {
      const Source& source = sources_[input->id];
      recast = recast || source.recast;
      if (source.golden != nullptr && (last.golden == nullptr || order(source) > order(last))) last = source;
    }
    last.recast = recast;
    return last;
  }

  bool IsSuperseded(const Value& value) const {
    const std::vector<uint32_t>& readers = target_edges_.ReadersOf(value);
    return !readers.empty() && std::ranges::all_of(readers, [&](uint32_t op) {
      const std::string_view type = target_.ops[op].type;
      const std::vector<const Value*> inputs = target_edges_.InputsOf(target_.ops[op]);
      return (type == "QuantizeLinear" || type == "DequantizeLinear") && inputs[0] == &value;
    });
  }

  Origin OriginOf(const Value& value) const {
    Origin origin{.value = &value};
    while (true) {
      const auto named = by_name_.find(target_.tensor_names[origin.value->id]);
      if (origin.named == nullptr && named != by_name_.end()) origin.named = named->second;
      const Operator& op = target_.OperatorOf(*origin.value);
      const std::vector<const Value*> inputs = target_edges_.InputsOf(op);
      if (!OnlyRecodes(op.type) || inputs.empty()) return origin;
      if (op.type == "Cast" && !(HoldsFloats(*origin.value) && HoldsFloats(*inputs[0]))) return origin;
      origin.copied = partners_[inputs[0]->id];
      if (origin.copied != nullptr) return origin;
      origin.value = inputs[0];
    }
  }

  // The golden's tensors that follow one, the nearest first.
  std::vector<const Value*> Reach(const Value* from) const {
    std::vector<const Value*> reached;
    std::vector<bool> seen(golden_.ops.size());
    for (size_t next = 0, ops = 0; from != nullptr && ops < kReachOps; ++next) {
      for (const uint32_t op : golden_edges_.ReadersOf(*from)) {
        if (seen[op]) continue;
        seen[op] = true;
        ++ops;
        for (const Value& value : golden_.ops[op].values) {
          if (value.role == Role::kOutput) reached.push_back(&value);
        }
      }
      from = next < reached.size() ? reached[next] : nullptr;
    }
    return reached;
  }

  bool SameKind(const Value& value, const Value& golden) const {
    return value.slot == golden.slot &&
           FamilyOf(target_.OperatorOf(value).type) == FamilyOf(golden_.OperatorOf(golden).type);
  }

  // Whether the same kind of operator made both, from tensors that are partners. Shapes need not be: equal ones are
  // often computed once in the target.
  bool AreTwins(const Value& value, const Value& golden) const {
    bool shared = false;
    for (const Value& input : target_.OperatorOf(value).values) {
      if (input.producer == kNoIndex) continue;
      const Value* partner = partners_[input.producer];
      const bool shares = partner != nullptr &&
                          std::ranges::count(golden_.OperatorOf(golden).values, partner->id, &Value::producer) > 0;
      if (!shares && HoldsFloats(target_edges_.ById(input.producer))) return false;
      shared = shared || shares;
    }
    return shared && SameKind(value, golden);
  }

  double Distance(const Value& value, const Value& golden) const {
    constexpr double kFarthest = 2;
    if (value.file.empty() || golden.file.empty() || value.elements() != golden.elements()) return kFarthest;
    return std::min(distance_(value, golden), kFarthest);
  }

  // Far down a noisy model, values tell little. By then it is known whether the two graphs mean the same by a name.
  double NameWeight(double distance, const Source& source) const {
    if (names_kept_ > 10 * (names_overruled_ + 1)) return kNamedTwin;
    // Only fusing or quantizing gives an operator a reason to bear the name of another's result.
    return source.recast || (distance <= kRelated && names_kept_ >= names_overruled_) ? kNamed : 1;
  }

  // Lower is better. Nothing if the two cannot be partners.
  std::optional<double> Score(const Value& value, const Origin& origin, const Source& source, const Value& golden,
                              bool follows) const {
    if (golden.file.empty() || HoldsFloats(value) != HoldsFloats(golden)) return std::nullopt;
    const bool named = &golden == origin.named;
    const bool twin = &golden == origin.copied || AreTwins(*origin.value, golden);
    if (!(named && twin) && !SameSqueezed(value.shape(), golden.shape())) return std::nullopt;
    if (!named && !twin && (taken_[golden.id] || !HoldsFloats(value))) return std::nullopt;
    const double distance = Distance(value, golden) + 1e-6;
    const double explained = std::min(kRelated, 4 * source.distance + (source.recast ? kRecastSlack : kFloatSlack));
    if (named && twin) return distance * kNamedTwin;
    if (named && (follows || distance <= explained)) return distance * NameWeight(distance, source);
    // While names hold, only agreeing values take a tensor from another of the target that bears its name.
    const bool spoken_for =
        names_overruled_ == 0 && names_kept_ > 0 && target_names_.contains(golden_.tensor_names[golden.id]);
    if (spoken_for && !named && &golden != origin.copied && distance > explained) return std::nullopt;
    if (twin) return distance * kTwin * (taken_[golden.id] && &golden != origin.copied ? kTaken : 1);
    if (follows && distance <= kRelated && SameKind(*origin.value, golden)) return distance * kSameKind;
    return follows && distance <= explained ? std::optional(distance) : std::nullopt;
  }

  const Value* Choose(const Value& value, const Source& source) const {
    const Origin origin = OriginOf(value);
    const Value* best = nullptr;
    double least = 0;
    const auto consider = [&](const Value* golden, bool follows) {
      const std::optional<double> score =
          golden == nullptr ? std::nullopt : Score(value, origin, source, *golden, follows);
      if (score && (best == nullptr || *score < least)) std::tie(best, least) = std::pair(golden, *score);
    };
    consider(origin.copied, false);
    consider(origin.named, false);
    // Nothing can overrule a name whose values agree.
    if (best != nullptr && best == origin.named && least < 1e-5) return best;
    for (const Value* golden : Reach(source.golden)) consider(golden, true);
    return best;
  }

  const Run& target_;
  const Run& golden_;
  const GraphEdges target_edges_;
  const GraphEdges golden_edges_;
  const TensorDistance& distance_;
  GraphPartners partners_;
  std::vector<Source> sources_;
  std::vector<bool> taken_;
  std::unordered_map<std::string_view, const Value*> by_name_;
  std::unordered_set<std::string_view> target_names_;
  size_t names_kept_ = 0;
  size_t names_overruled_ = 0;
};

class Counterparts {
 public:
  Counterparts(const Run& golden, const GraphPartners& partners)
      : golden_(golden), edges_(golden), paired_(golden.value_count()), covered_(golden.ops.size()) {
    for (const Value* partner : partners) {
      if (partner != nullptr) paired_[partner->id] = true;
    }
  }

  bool Covered(size_t op) const { return covered_[op]; }

  // Covers the operators that lead to `partner`, and lists them unless they only work out a shape.
  void Add(const Value& partner, std::set<uint32_t>& listed) {
    std::vector<std::pair<const Value*, bool>> pending = {{&partner, true}};
    std::set<std::pair<uint32_t, bool>> seen;
    while (!pending.empty()) {
      const auto [value, list] = pending.back();
      pending.pop_back();
      if (!seen.emplace(value->op, list).second) continue;
      covered_[value->op] = true;
      if (list) listed.insert(value->op);
      const std::vector<const Value*> inputs = edges_.InputsOf(golden_.OperatorOf(*value));
      for (const Value* input : inputs) {
        if (!paired_[input->id]) pending.emplace_back(input, list && (input == inputs[0] || !HoldsIntegers(*input)));
      }
    }
  }

 private:
  const Run& golden_;
  GraphEdges edges_;
  std::vector<bool> paired_;
  std::vector<bool> covered_;
};

}  // namespace

std::string_view FamilyOf(std::string_view type) {
  if (type.ends_with("uantizeLinear")) return type;
  for (const std::string_view prefix : {"Nhwc", "Fused", "QLinear", "DynamicQuantize"}) {
    if (type.starts_with(prefix)) type.remove_prefix(prefix.size());
  }
  for (const std::string_view suffix : {"ToFloat", "Integer", "NBits", "BlockQuantized"}) {
    if (type.ends_with(suffix)) type.remove_suffix(suffix.size());
  }
  if (type == "QGemm" || type == "QAttention" || type == "QEmbedLayerNormalization") type.remove_prefix(1);
  return type == "Gemm" ? "MatMul" : type;
}

bool OnlyRecodes(std::string_view type) {
  return type == "QuantizeLinear" || type == "DequantizeLinear" || type == "Cast" || type == "Identity" ||
         type.starts_with("Memcpy");
}

GraphPartners MatchGraphs(const Run& target, const Run& golden, GraphPartners partners,
                          const TensorDistance& distance) {
  return Matcher(target, golden, std::move(partners), distance).Match();
}

Pairing PairGraphs(const Run& target, const Run& golden, const GraphPartners& partners) {
  Pairing pairing;
  Counterparts counterparts(golden, partners);
  const auto begin = [&](const Operator* own, const Operator* other, size_t values) -> OpPair& {
    return pairing.ops.emplace_back(
        OpPair{own, other, static_cast<uint32_t>(pairing.values.size()), static_cast<uint32_t>(values)});
  };
  for (const Operator& op : target.ops) {
    OpPair& pair = begin(&op, nullptr, op.values.size());
    std::set<uint32_t> listed;
    for (const Value& value : op.values) {
      const Value* partner = partners[value.id];
      pairing.values.push_back({&value, partner});
      if (partner == nullptr) continue;
      if (pair.golden == nullptr) pair.golden = &golden.OperatorOf(*partner);
      pair.reason = PairReason::kOrigin;
      counterparts.Add(*partner, listed);
    }
    std::vector<std::string_view>& names = pairing.counterparts.emplace_back();
    for (const uint32_t index : listed) names.push_back(golden.ops[index].name);
  }
  for (size_t index = 0; index < golden.ops.size(); ++index) {
    if (counterparts.Covered(index)) continue;
    begin(nullptr, &golden.ops[index], golden.ops[index].values.size());
    for (const Value& value : golden.ops[index].values) pairing.values.push_back({nullptr, &value});
  }
  return pairing;
}

}  // namespace opdiff
