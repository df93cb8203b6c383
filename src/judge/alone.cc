#include "judge/alone.h"

#include <algorithm>
#include <cmath>

#include "judge/rules.h"
#include "tensor/mask.h"

namespace opdiff {
namespace {

double StatisticOf(const Value& value, Statistic which) { return value.statistics[which].Number().value_or(0); }

// Masks hold minus infinity on purpose, so that counts only where no mask can be: in a product, or in a gradient.
bool IsNonFinite(const Operator& op, const Value& value) {
  const double largest = StatisticOf(value, kMax);
  const bool is_maskless =
      op.phase != Phase::kForward || (op.Has(Trait::kMatrixProduct) && value.role == Role::kOutput &&
                                      std::ranges::none_of(op.values, [](const Value& other) {
                                        return other.role == Role::kInput && StatisticOf(other, kMin) <= kPossiblyMask;
                                      }));
  return std::isnan(largest) || largest == INFINITY || (is_maskless && StatisticOf(value, kMin) == -INFINITY);
}

// A fill or a clamp is told the number that it writes.
bool IsTold(const Operator& op, double number) {
  return std::ranges::any_of(op.values, [&](const Value& value) {
    const double given = value.scalar.Number().value_or(0);
    return value.role == Role::kInput && (std::isnan(number) ? std::isnan(given) : given >= number);
  });
}

// Some devices stop at the largest float16, where others go to infinity.
bool Saturates(const Operator& op, const Value& value) {
  const auto is_stuck = [](const Value& other) { return StatisticOf(other, kMax) == kLargestFloat16; };
  return value.role == Role::kOutput && value.dtype() == DType::kFloat16 && is_stuck(value) &&
         !IsTold(op, kLargestFloat16) && std::ranges::none_of(op.values, [&](const Value& other) {
           return other.role != Role::kOutput && is_stuck(other);
         });
}

// Whether every module around the value hands something that is not finite on.
bool ReachesResult(const Run& run, const Value& value) {
  for (uint32_t index = value.op; index != kNoIndex; index = run.ops[index].parent) {
    const Operator& op = run.ops[index];
    const auto is_result = [](const Value& other) { return other.role == Role::kOutput && other.IsTensor(); };
    const auto is_spoilt = [&](const Value& other) { return is_result(other) && IsNonFinite(op, other); };
    if (std::ranges::any_of(op.values, is_result) && std::ranges::none_of(op.values, is_spoilt)) return false;
  }
  return true;
}

}  // namespace

Assessment AloneRules::JudgeNonFinite(const MeasuredPair& item) {
  const Operator& op = walk_.op();
  const Value& value = item.value();
  if (found_) return kInherited;
  const auto is_spoilt_input = [&](const Value& other) {
    return other.role != Role::kOutput && IsNonFinite(op, other);
  };
  // Outside all modules, nothing tells what reaches a result.
  const bool is_handed_on =
      seen_harmless_ && (value.role == Role::kInput || (op.kind == OpKind::kCall && op.parent == kNoIndex &&
                                                        std::ranges::any_of(op.values, is_spoilt_input)));
  const bool is_meant =
      op.IsUnwritten(value) ||
      (value.role == Role::kOutput && IsTold(op, StatisticOf(value, kMax)) && op.parent != kNoIndex) ||
      (op.Has(Trait::kOverwrites) && IsTold(op, StatisticOf(value, kMax)));
  if (is_meant || is_handed_on || !ReachesResult(walk_.runs().target, value)) {
    const bool is_first = !std::exchange(seen_harmless_, true);
    return {.state = State::kRounding, .reason = is_first && !is_meant ? Reason::kAbsorbed : Reason::kNone};
  }
  found_ = true;
  const bool is_made_here = value.role == Role::kOutput;
  const Cause cause = is_made_here         ? (walk_.record().encloses ? Cause::kUndumpedCode : Cause::kKernel)
                      : op.IsWeight(value) ? Cause::kWeight
                      : !walk_.seen_output() || op.parent == kNoIndex ? Cause::kInputData
                                                                      : Cause::kUndumpedCode;
  return walk_.Report(
      item, kNoLimit,
      {cause, !is_made_here && cause == Cause::kUndumpedCode ? op.parent : kNoIndex, Symptom::kFirstNonFinite});
}

Assessment AloneRules::Judge(const MeasuredPair& item) {
  const Value& value = item.value();
  if (!value.IsTensor() || value.elements() == 0) return {.state = State::kIdentical};
  if (IsNonFinite(walk_.op(), value)) return JudgeNonFinite(item);
  if (Saturates(walk_.op(), value)) {
    return std::exchange(found_, true) ? kInherited
                                       : walk_.Report(item, kNoLimit, {.symptom = Symptom::kFirstNonFinite});
  }
  const Replay* replay = walk_.evidence().ReplayOf(item.index);
  if (replay == nullptr) return {.state = value.HasStatistics() ? State::kRounding : State::kTargetOnly};
  if (!replay->Failed()) return {replay->limit, State::kRounding, Reason::kOwnError};
  // A backward kernel works from what its forward pass left, and an overflow spoils a replay too.
  const bool follows = found_ || (walk_.forward_record() != nullptr && walk_.forward_record()->blamed);
  return follows ? kInherited : walk_.Report(item, kNoLimit, {});
}

}  // namespace opdiff
