#include "judge/benign.h"

#include <algorithm>
#include <cmath>

#include "diagnose/difference.h"
#include "diagnose/masks.h"
#include "judge/limits.h"
#include "run/operators.h"

namespace opdiff {
namespace {

using Kind = Difference::Kind;

}  // namespace

BenignCases::BenignCases(const Walk& walk)
    : walk_(walk), runs_(walk.runs()), golden_paired_(PairedInGolden(runs_.pairing, runs_.golden)) {}

std::optional<Assessment> BenignCases::Find(const MeasuredPair& item, const LimitCheck& check) const {
  if (ZeroInTheory(item)) return check.As(State::kRounding, Reason::kZeroInTheory);
  if (OtherForm(item)) return check.As(State::kIgnored, Reason::kOtherForm);
  if (Absorbed(item)) return check.As(State::kRounding, Reason::kAbsorbed);
  if (Unused(item)) return check.As(State::kIgnored, Reason::kUnused);
  // Statistics scatter more than errors do. A fault goes on to the next tensors, and chance does not.
  // A layer with weights averages over many elements, so its statistics are steady.
  const bool steady = walk_.op().phase == Phase::kForward && item.value().role == Role::kOutput &&
                      (walk_.op().traits->weights != 0 || FirstTensor(walk_.op(), Role::kParameter) != nullptr);
  const bool passing = item.Gradual() && !steady && runs_.measurements.basis != Detail::kElements &&
                       check.error < limits::kEstimate * check.expected && Recovers();
  return passing ? std::optional(check.As(State::kRounding, Reason::kPassing)) : std::nullopt;
}

BenignCases::Memo& BenignCases::memo() const {
  if (memo_.op != walk_.index()) memo_ = {.op = walk_.index()};
  return memo_;
}

double BenignCases::Scale() const {
  if (memo().scale) return *memo().scale;
  double scale = 0;
  for (const ValuePair& other : runs_.pairing.ValuesOf(walk_.pair())) {
    if (!other.Paired() || !HoldsFloats(*other.golden) || LooksLikeMask(*other.golden)) continue;
    scale = std::max(scale, GoldenRms(other, MeasuredPair(runs_, other).difference));
  }
  return memo().scale.emplace(scale);
}

// The golden holds only the noise of terms that cancel, and the target no more than its own such noise.
bool BenignCases::ZeroInTheory(const MeasuredPair& item) const {
  const double golden_floor = Floor(item.pair.golden->dtype());
  if (item.kind() != Kind::kNumeric || golden_floor > limits::kNarrowFloor) return false;
  const double scale = Scale();
  const Metrics* metrics = item.difference.metrics;
  const double target_norm =
      metrics != nullptr ? metrics->target_norm : item.value().statistics[kNorm].Number().value_or(0);
  const double target_rms = target_norm / std::sqrt(static_cast<double>(item.value().elements()));
  return golden_floor > 0 &&
         GoldenRms(item.pair, item.difference) <=
             (target_norm > 0 ? limits::kCancelledFloors : limits::kSeveralOperators) * golden_floor * scale &&
         target_rms <= limits::kGrossGrowth * walk_.expectation().Level() * scale;
}

// The two values are not the same tensor at all, the runs are built differently here, and what follows agrees.
bool BenignCases::OtherForm(const MeasuredPair& item) const {
  const PairReason pairing = walk_.pair().reason;
  if (pairing == PairReason::kValues) return true;
  if (item.kind() == Kind::kNumeric && item.difference.error < limits::kWhollyDifferent) return false;
  const bool is_input = item.value().role == Role::kInput;
  // A fused kernel need not return its attention weights.
  if (item.kind() == Kind::kType) {
    if (is_input) return Recovers();
    const Value* result = FirstTensor(walk_.op(), Role::kOutput);
    const bool passed =
        result != nullptr && walk_.AssessmentOf(runs_.pairing.IndexOf(*result)).state <= State::kRounding;
    return walk_.op().phase == Phase::kForward && (passed || HealthOf(walk_.index(), Role::kOutput) == Health::kSound);
  }
  if (LooksLikeMask(item.value()) || LooksLikeMask(*item.pair.golden)) {
    // Where some rows are off already, what follows cannot agree as a whole. Its other rows are still judged.
    const bool rows_are_off = is_input && item.Discrete() && walk_.arriving().moved == Moved::kRows;
    return rows_are_off || ((is_input || item.kind() != Kind::kNonFinite) && Recovers());
  }
  const bool own_result =
      !is_input && pairing < PairReason::kFused && HealthOf(walk_.index(), Role::kInput) == Health::kSound;
  return item.kind() != Kind::kNonFinite && !own_result && BuiltDifferently() && Recovers();
}

// The golden's values lie beyond the target's type, and what follows agrees, as when tanh meets an infinity.
bool BenignCases::Absorbed(const MeasuredPair& item) const {
  return item.kind() == Kind::kNonFinite && item.value().dtype() == DType::kFloat16 &&
         LargestMagnitude(*item.pair.golden) >
             kLargestFloat16 * (1 - limits::kSeveralOperators * walk_.expectation().Level()) &&
         Recovers();
}

// An input is wholly different, yet its module's result agrees: a buffer that is filled before it is read.
bool BenignCases::Unused(const MeasuredPair& item) const {
  if (!walk_.seen_output() || item.value().role != Role::kInput || !HoldsFloats(item.value()) ||
      !(item.difference.error >= limits::kUnrelated))
    return false;
  const bool golden_is_wild = !(std::abs(item.pair.golden->statistics[kMax].Number().value_or(0)) < limits::kWild);
  return golden_is_wild ? Recovers() : item.kind() == Kind::kNumeric && EnclosureAgrees();
}

bool BenignCases::CloseCall(const MeasuredPair& item) const {
  const Operator& op = walk_.op();
  const double level = walk_.expectation().Level();
  const Metrics* metrics = item.difference.metrics;
  if (walk_.expectation().baseline() == 0 || item.kind() == Kind::kNonFinite ||
      walk_.evidence().changed_alone.contains(item.index))
    return false;
  // Statistics do not show which of its possible values an index has, so a choice may have tipped unseen.
  const auto is_index = [](const Value& value) {
    return value.role == Role::kInput && value.dtype() && !HoldsFloats(value);
  };
  if (walk_.seen_choice() && runs_.measurements.basis != Detail::kElements &&
      std::any_of(op.values.begin(), op.values.end(), is_index))
    return true;

  const bool is_output = item.value().role == Role::kOutput;
  if (item.Discrete()) {
    // A choice is made from floats. Where calls are dumped, it shows as an output before it is any input.
    if (is_output ? !(walk_.record().input_error > 0) : walk_.has_calls()) return false;
    if (metrics == nullptr || walk_.op().Has(Trait::kSteps)) return true;
    return static_cast<double>(metrics->differing) <=
           limits::kFewElements / 2 + static_cast<double>(metrics->elements) *
                                          std::min(limits::kWhollyDifferent, limits::kTippedShare * level);
  }
  // A joined run leaves out the experts' rows that differ, so only its recorded choices show whether one has tipped.
  if (runs_.target.sharding && metrics != nullptr && walk_.seen_choice() && !walk_.tipped()) return false;
  // A module that routes may not show its routes. A token that went another way leaves the error in few rows, far
  // above the error's own root mean square.
  const bool in_few_rows =
      metrics == nullptr || metrics->max_absolute_error * std::sqrt(static_cast<double>(metrics->elements)) >
                                limits::kCrest * metrics->distance;
  return level > limits::kNarrowFloor && op.phase == Phase::kForward && (!is_output || op.kind == OpKind::kModule) &&
         in_few_rows && AmongExperts(runs_.target, op);
}

BenignCases::Health BenignCases::HealthOf(size_t op, Role role) const {
  const auto [known, is_new] = memo().health.try_emplace({op, role}, Health::kUnseen);
  Health& health = known->second;
  if (!is_new) return health;
  for (const ValuePair& pair : runs_.pairing.ValuesOf(runs_.pairing.ops[op])) {
    if (!pair.Paired() || pair.target->role != role || !pair.target->IsTensor() || !pair.golden->IsTensor()) continue;
    const MeasuredPair item(runs_, pair);
    if (item.kind() == Kind::kSkipped) continue;
    const LimitCheck check = walk_.expectation().OfActivation(walk_.index(), item, {.several_operators = true});
    const bool sound = item.kind() == Kind::kIdentical || (item.Gradual() && check.Within());
    if (!sound && !(item.Gradual() && walk_.tipped() && item.TypicalError() <= check.expected))
      return health = Health::kUnsound;
    health = sound && health != Health::kMostlySound ? Health::kSound : Health::kMostlySound;
  }
  return health;
}

// The run recovers if one of the next operators gives sound outputs from an unsound input, or the enclosing module
// does.
bool BenignCases::Recovers() const {
  const size_t op = walk_.index();
  for (size_t next = op; next < std::min(runs_.target.ops.size(), op + limits::kRecoveryOperators); ++next) {
    if (HealthOf(next, Role::kOutput) >= Health::kMostlySound &&
        (next == op || HealthOf(next, Role::kInput) == Health::kUnsound))
      return true;
  }
  return HealthOfEnclosure() >= Health::kMostlySound;
}

BenignCases::Health BenignCases::HealthOfEnclosure() const {
  for (uint32_t above = walk_.op().parent; above != kNoIndex; above = runs_.target.ops[above].parent) {
    if (const Health health = HealthOf(above, Role::kOutput); health != Health::kUnseen) return health;
  }
  return Health::kUnseen;
}

bool BenignCases::BuiltDifferently() const {
  const OpPair& pair = walk_.pair();
  if (pair.target->type != pair.golden->type) return true;
  const auto golden = static_cast<size_t>(pair.golden - runs_.golden.ops.data());
  for (size_t i = 0; i <= 2 * limits::kNearOperators; ++i) {
    const size_t t =
        walk_.index() + i - limits::kNearOperators;  // These wrap around before the start, and so are out of range too.
    const size_t g = golden + i - limits::kNearOperators;
    if ((t < runs_.target.ops.size() && !runs_.pairing.ops[t].Paired()) ||
        (g < golden_paired_.size() && !golden_paired_[g]))
      return true;
  }
  return false;
}

bool BenignCases::Rearranged() const {
  const size_t op = walk_.index();
  if (walk_.op().phase != Phase::kForward || HealthOf(op, Role::kOutput) != Health::kUnsound) return false;
  bool agrees_above = walk_.op().parent == kNoIndex;
  for (uint32_t above = walk_.op().parent; above != kNoIndex; above = runs_.target.ops[above].parent)
    agrees_above = agrees_above || HealthOf(above, Role::kOutput) >= Health::kMostlySound;
  bool built_otherwise = false;
  const Operator* golden = walk_.pair().golden;
  for (size_t next = op + 1; agrees_above && next < std::min(runs_.target.ops.size(), op + limits::kNearOperators);
       ++next) {
    const OpPair& pair = runs_.pairing.ops[next];
    built_otherwise =
        built_otherwise || !pair.Paired() || pair.golden != golden + 1 || pair.target->type != pair.golden->type;
    if (pair.Paired()) golden = pair.golden;
    const Health health = HealthOf(next, Role::kOutput);
    if (health >= Health::kMostlySound) return built_otherwise;
    if (health == Health::kUnsound && next != walk_.op().parent) break;
  }
  return false;
}

double BenignCases::ErrorAfter() const {
  double largest = 0;
  size_t seen = 0;
  for (size_t next = walk_.index();
       next < std::min(runs_.target.ops.size(), walk_.index() + limits::kNearOperators) && seen < 2; ++next) {
    const OpPair& op = runs_.pairing.ops[next];
    seen += op.Paired() ? 1 : 0;
    for (const ValuePair& pair : runs_.pairing.ValuesOf(op))
      largest = std::max(largest, MeasuredPair(runs_, pair).difference.error);
  }
  return largest;
}

}  // namespace opdiff
