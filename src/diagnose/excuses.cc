#include "diagnose/excuses.h"

#include <algorithm>
#include <cmath>

#include "diagnose/rounding.h"

namespace opdiff {
namespace {

using Kind = Difference::Kind;

// In operators.
constexpr size_t kNear = 16;
constexpr size_t kRecovery = 8;

bool IsMask(const Value& value) {
  return value.dtype() == DType::kBool || value.statistics[kMin].Number().value_or(0) <= -1e3;
}

}  // namespace

Excuses::Excuses(const MeasuredRuns& runs, const Expectation& expectation)
    : runs_(runs), expectation_(expectation), golden_paired_(runs.golden.ops.size()) {
  for (const OpPair& op : runs.pairing.ops) {
    if (op.Whole()) golden_paired_[static_cast<size_t>(op.golden - runs.golden.ops.data())] = true;
  }
}

bool Excuses::ZeroInTheory(size_t op, const ValuePair& pair, const Difference& difference) const {
  if (difference.kind != Kind::kNumeric || runs_.target.ops[op].kind == OpKind::kSaved) return false;
  double scale = 0;
  for (const ValuePair& other : runs_.pairing.ValuesOf(runs_.pairing.ops[op])) {
    if (!other.Whole() || !other.golden->dtype() || IsExact(*other.golden->dtype()) || IsMask(*other.golden)) continue;
    scale = std::max(scale,
                     GoldenRms(other, DifferenceOf(runs_.pairing, runs_.measurements, runs_.pairing.IndexOf(other))));
  }
  const auto root = std::sqrt(static_cast<double>(pair.target->elements()));
  const double target_rms = (difference.metrics != nullptr ? difference.metrics->target_norm
                                                           : pair.target->statistics[kNorm].Number().value_or(0)) /
                            root;
  return GoldenRms(pair, difference) <= 32 * Floor(pair.golden->dtype()) * scale &&
         Floor(pair.golden->dtype()) < 1e-4 && target_rms <= 16 * expectation_.Level() * scale;
}

Excuses::Health Excuses::HealthOf(size_t op, Role role, size_t as_of) const {
  Health health = Health::kUnseen;
  for (const ValuePair& pair : runs_.pairing.ValuesOf(runs_.pairing.ops[op])) {
    if (!pair.Whole() || pair.target->role != role || !pair.target->IsTensor() || !pair.golden->IsTensor()) continue;
    const Difference difference = DifferenceOf(runs_.pairing, runs_.measurements, runs_.pairing.IndexOf(pair));
    if (difference.kind == Kind::kSkipped) continue;
    const bool sound = difference.kind == Kind::kIdentical ||
                       (difference.kind == Kind::kNumeric &&
                        expectation_.OfActivation(as_of, pair, difference, {.several_operators = true}).Within());
    if (!sound) return Health::kUnsound;
    health = Health::kSound;
  }
  return health;
}

bool Excuses::Recovers(size_t op) const {
  for (size_t next = op; next < std::min(runs_.target.ops.size(), op + kRecovery); ++next) {
    if (HealthOf(next, Role::kOutput, op) == Health::kSound &&
        (next == op || HealthOf(next, Role::kInput, op) != Health::kSound))
      return true;
  }
  for (uint32_t above = runs_.target.ops[op].parent; above != kNoIndex; above = runs_.target.ops[above].parent) {
    if (const Health health = HealthOf(above, Role::kOutput, op); health != Health::kUnseen)
      return health == Health::kSound;
  }
  return false;
}

bool Excuses::BuiltDifferently(size_t op) const {
  const OpPair& pair = runs_.pairing.ops[op];
  if (pair.target->type != pair.golden->type) return true;
  const auto golden = static_cast<size_t>(pair.golden - runs_.golden.ops.data());
  for (size_t i = 0; i <= 2 * kNear; ++i) {
    const size_t t = op + i - kNear;  // These wrap around before the start, and so are out of range too.
    const size_t g = golden + i - kNear;
    if ((t < runs_.target.ops.size() && !runs_.pairing.ops[t].Whole()) ||
        (g < golden_paired_.size() && !golden_paired_[g]))
      return true;
  }
  return false;
}

bool Excuses::OtherForm(size_t op, const ValuePair& pair, const Difference& difference) const {
  if (runs_.pairing.ops[op].reason == PairReason::kValues) return true;
  if (runs_.target.ops[op].kind == OpKind::kSaved || (difference.kind == Kind::kNumeric && difference.error < 0.5))
    return false;
  const bool masks = IsMask(*pair.target) || IsMask(*pair.golden);
  const bool is_input = pair.target->role == Role::kInput;
  // A fused kernel need not return its attention weights.
  if (difference.kind == Kind::kType && !is_input) return HealthOf(op, Role::kOutput, op) == Health::kSound;
  if (difference.kind == Kind::kType || (masks && (is_input || difference.kind != Kind::kNonFinite)))
    return Recovers(op);
  if (difference.kind == Kind::kNonFinite) return false;
  const bool own_result = !is_input && runs_.pairing.ops[op].reason < PairReason::kFused &&
                          HealthOf(op, Role::kInput, op) == Health::kSound;
  return !own_result && BuiltDifferently(op) && Recovers(op);
}

bool Excuses::Passing(size_t op, const Gauge& gauge) const {
  return runs_.measurements.basis != Detail::kElements && gauge.error < 2 * gauge.expected && Recovers(op);
}

double Excuses::ErrorAfter(size_t op) const {
  double largest = 0;
  size_t seen = 0;
  for (size_t next = op; next < std::min(runs_.target.ops.size(), op + kNear) && seen < 2; ++next) {
    seen += runs_.pairing.ops[next].Whole() ? 1 : 0;
    for (const ValuePair& pair : runs_.pairing.ValuesOf(runs_.pairing.ops[next])) {
      largest = std::max(largest, DifferenceOf(runs_.pairing, runs_.measurements, runs_.pairing.IndexOf(pair)).error);
    }
  }
  return largest;
}

bool MeantToDiffer(const Value& target, const Value& golden) {
  constexpr double kMaskLevel = -1e4;
  const auto names_a_dtype = [](const Value& value) {
    return value.signature->type == "torch.dtype" || ParseDType(value.scalar.text());
  };
  return IsDevice(target) || IsDevice(golden) || names_a_dtype(target) || names_a_dtype(golden) ||
         (target.scalar.Number().value_or(0) <= kMaskLevel && golden.scalar.Number().value_or(0) <= kMaskLevel);
}

}  // namespace opdiff
