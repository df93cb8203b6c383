#include "diagnose/records.h"

#include "base/format.h"
#include "base/text.h"
#include "diagnose/difference.h"

namespace opdiff {
namespace {

bool IsSetting(const Value& value) {
  return value.role == Role::kInput && value.signature->kind == ValueKind::kOther && !value.scalar.IsNone() &&
         value.scalar.Number() != 0.0 && value.slot != "inplace" && !IsPlacement(value);
}

}  // namespace

std::string Label(const Operator& op, const Value& value) {
  if (op.kind == OpKind::kSaved) return value.slot.empty() ? "tensor" : std::string(value.slot);
  constexpr std::string_view kRoles[] = {"input", "parameter", "output"};
  const std::string_view role =
      op.phase == Phase::kParameterGradient ? "gradient" : kRoles[static_cast<size_t>(value.role)];
  return value.slot.empty() ? std::string(role) : Format("{} {}", role, value.slot);
}

std::vector<std::string> GoldenNames(const MeasuredRuns& runs, const OpPair& op) {
  const Run& golden = runs.golden;
  if (const auto index = static_cast<size_t>(&op - runs.pairing.ops.data()); index < runs.pairing.counterparts.size()) {
    const std::vector<std::string_view>& counterparts = runs.pairing.counterparts[index];
    if (!counterparts.empty()) return {counterparts.begin(), counterparts.end()};
  }
  if (op.golden == nullptr) return {};
  std::vector<std::string> names;
  for (const Operator* at = op.first_golden == kNoIndex ? op.golden : &golden.ops[op.first_golden]; at <= op.golden;
       ++at) {
    names.emplace_back(at->name);
  }
  return names;
}

std::optional<Frame> UserFrame(const Run& run, const Operator& op) {
  if (op.call_site == kNoIndex) return std::nullopt;
  for (const Frame& frame : run.call_sites[op.call_site]) {
    const auto within = [&](std::string_view folder) { return Contains(frame.file, folder); };
    if (!frame.file.empty() && !within("/torch/") && !within("/msprobe/") && !within("/torch_npu/") &&
        !within("-packages/mindspore/")) {
      return frame;
    }
  }
  return std::nullopt;
}

std::vector<std::string> LoneArguments(const Pairing& pairing, const OpPair& op) {
  if (!op.Paired() || op.target->phase != Phase::kForward || op.target->traits->type != op.golden->traits->type)
    return {};
  std::vector<const ValuePair*> lone;
  for (const ValuePair& pair : pairing.ValuesOf(op)) {
    if (!pair.Paired() && IsSetting(pair.Either())) lone.push_back(&pair);
  }
  std::vector<std::string> texts;
  for (const ValuePair* pair : lone) {
    const bool in_target = pair->target != nullptr;
    const Value& value = pair->Either();
    const auto respelt = [&](const ValuePair* other) {
      return (other->target != nullptr) != in_target && other->Either().scalar == value.scalar;
    };
    if (std::ranges::any_of(lone, respelt)) continue;
    const std::string given = value.scalar.ToString();
    texts.push_back(Format("{} is {}, against {} in the golden", Label(*op.target, value),
                           in_target ? given : "left at its default", in_target ? "its default" : given));
  }
  return texts;
}

bool OfOtherClasses(const OpPair& op) {
  if (!op.Paired() || op.target->kind != OpKind::kModule || op.golden->kind != OpKind::kModule ||
      op.target->type == op.golden->type)
    return false;
  // A prefix such as Leaky or Log makes another function, so only these are passed over.
  const auto essence = [](std::string_view type) {
    std::string plain = PlainClass(type);
    for (const char* layer : {"linear", "embedding", "rmsnorm", "layernorm", "attention", "mlp"}) {
      if (plain.ends_with(layer)) return std::string(layer);
    }
    return plain;
  };
  return essence(op.target->type) != essence(op.golden->type);
}

std::string ClassesText(const OpPair& op) {
  return Format("the module's class is {}, against {} in the golden", op.target->type, op.golden->type);
}

}  // namespace opdiff
