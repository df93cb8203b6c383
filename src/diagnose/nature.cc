#include "diagnose/nature.h"

#include <algorithm>

#include "base/text.h"
#include "match/op_type.h"

namespace opdiff {
namespace {

using Words = std::initializer_list<std::string_view>;

bool Among(std::string_view text, Words words) { return std::find(words.begin(), words.end(), text) != words.end(); }

bool HasAny(std::string_view text, Words parts) {
  return std::any_of(parts.begin(), parts.end(), [&](std::string_view part) { return Contains(text, part); });
}

uint32_t WeightPositions(std::string_view type) {
  if (type == "addmm") return 0b101;
  if (type == "batchnorm" || type == "instancenorm") return 0b11110;
  if (Among(type, {"layernorm", "groupnorm"})) return 0b1100;
  if (Among(type, {"linear", "rmsnorm"}) || type.starts_with("conv")) return 0b110;
  return Among(type, {"embedding", "prelu"}) ? 0b10 : 0;
}

std::optional<double> Argument(const Operator& op, std::string_view name, std::string_view position) {
  const Value* value = op.Find(Role::kInput, name);
  if (value == nullptr && op.kind == OpKind::kCall) value = op.Find(Role::kInput, position);
  return value == nullptr ? std::nullopt : value->scalar.Number();
}

bool Communicates(const Operator& op) {
  return op.path.ends_with("Distributed") || op.stem.starts_with("communication.");
}

Nature Describe(const Operator& op) {
  Nature nature{.type = PlainType(op.type)};
  const std::string_view type = nature.type;
  nature.random = HasAny(type, {"dropout", "droppath", "stochasticdepth"});
  nature.gate = HasAny(type, {"relu", "maxpool", "hardtanh", "hardswish", "hardsigmoid"});
  if (op.kind != OpKind::kCall) return nature;
  nature.allocates = type.starts_with("empty") || type.starts_with("newempty");
  nature.communicates = Communicates(op);
  const bool fills = Among(type, {"uniform", "normal", "bernoulli", "random", "exponential"});
  const bool copies_shape = type.ends_with("like") || (type.starts_with("new") && !nature.allocates);
  nature.overwrites = fills || copies_shape || Among(type, {"copy", "fill", "zero"}) ||
                      (nature.communicates && HasAny(type, {"recv", "gather", "scatter", "alltoall", "broadcast"}));
  nature.random =
      nature.random || fills || type.starts_with("rand") || Among(type, {"multinomial", "poisson", "gumbelsoftmax"});
  nature.gate =
      nature.gate || Among(type, {"abs", "clamp", "max", "min", "amax", "amin", "maximum", "minimum", "topk", "sort"});
  nature.steps =
      Among(type, {"round", "floor", "ceil", "trunc", "sign", "floordivide", "floordiv", "remainder", "fmod"}) ||
      Contains(type, "quant");
  nature.weight_positions = WeightPositions(type);
  return nature;
}

}  // namespace

bool Nature::IsWeight(const Operator& op, const Value& value) const {
  if (value.role == Role::kParameter) return true;
  if (weight_positions == 0 || value.role != Role::kInput || op.phase != Phase::kForward) return false;
  if (value.slot.size() != 1) return Among(value.slot, {"weight", "bias", "gamma", "running_mean", "running_var"});
  const int position = value.slot[0] - '0';
  // The first argument of addmm is a bias only if it is a vector.
  return position >= 0 && position < 8 && (weight_positions >> position & 1) != 0 &&
         (position > 0 || value.shape().size() == 1);
}

bool Nature::IsUnwritten(const Operator& op, const Value& value) const {
  if (op.kind != OpKind::kCall || op.phase != Phase::kForward) return false;
  // After the result come a workspace, and the seed and offset of its dropout.
  if (value.role == Role::kOutput) return allocates || (type == "fusionattention" && value.slot != "0");
  if (value.slot == "out") return true;
  return (overwrites || allocates) &&
         (value.slot == "0" || value.slot.starts_with("0.") || Among(value.slot, {"output", "tensor_list"}));
}

bool Nature::DrawsNumbers(const Operator& op) const {
  if (type == "attention") return Argument(op, "dropout_p", "4") > 0;
  if (type == "fusionattention") return Argument(op, "keep_prob", "9").value_or(1) < 1;
  if (Contains(type, "dropout")) return Argument(op, "p", "1") != 0 && Argument(op, "training", "2") != 0;
  return random;
}

bool Nature::DrawsOnBatch(const Operator& op) const {
  return type == "batchnorm" && Argument(op, "training", "5") == 1;
}

const Nature& Natures::Of(const Operator& op) {
  const auto [found, is_new] = known_[op.kind != OpKind::kCall ? 2 : Communicates(op) ? 1 : 0].try_emplace(op.type);
  if (is_new) found->second = Describe(op);
  return found->second;
}

bool AmongExperts(const Run& run, const Operator& op) {
  for (const Operator* at = &op;; at = &run.ops[at->parent]) {
    // Every class of such a model may have Moe in its name, as Qwen2MoeAttention has.
    const std::string type = Lowercase(at->type);
    const bool routes =
        type.ends_with("moe") || HasAny(type, {"expert", "moeblock", "moelayer"}) || Contains(at->path, "experts");
    if (at->kind == OpKind::kModule && routes) return true;
    if (at->parent == kNoIndex) return false;
  }
}

}  // namespace opdiff
