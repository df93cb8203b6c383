#include "judge/lone_arguments.h"

#include <algorithm>

#include "base/format.h"
#include "diagnose/difference.h"
#include "diagnose/finding.h"
#include "match/op_type.h"

namespace opdiff {
namespace {

bool IsSetting(const Value& value) {
  return value.role == Role::kInput && value.signature->kind == ValueKind::kOther && !value.scalar.IsNone() &&
         value.scalar.Number() != 0.0 && value.slot != "inplace" && !IsPlacement(value);
}

}  // namespace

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

}  // namespace opdiff
