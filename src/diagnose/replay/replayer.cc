#include "diagnose/replay/replayer.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "diagnose/difference.h"
#include "diagnose/replay/narrowing.h"
#include "opdiff/error.h"
#include "run/operators.h"

namespace opdiff::replay {

std::optional<PreparedReplay> Prepare(const Formula& formula, const Records& records, const ReplayOptions& options,
                                      uint32_t& variants) {
  Array (*const function)(Call&) = records.backward == nullptr ? formula.forward : formula.backward;
  if (function == nullptr) return std::nullopt;
  std::optional<Call> call;
  std::optional<PreparedReplay> attempt;
  try {
    const Array computed = function(call.emplace(records, options));
    call->RequireKnownArguments(formula.forward);
    const Array recorded = call->RecordedOutput();
    const std::optional<DType> dtype = records.output->dtype();
    // Another shape shows that an index was misread. Arithmetic in bytes saturates or wraps around in everyday use.
    Require(formula.exact ? dtype && computed.shape() == recorded.shape()
                          : dtype != DType::kBool && dtype != DType::kUInt8 && dtype != DType::kInt8);
    attempt = {recorded, computed.Reshaped(recorded.shape()), call->is_product(), call->has_view(),
               formula.exact ? dtype : std::nullopt};
  } catch (const CannotReplay&) {
    // The record is then judged against the golden alone.
  } catch (const Error&) {
    // Measuring has already reported the file.
  }
  if (call) variants = std::max(variants, call->variants());
  return attempt;
}

}  // namespace opdiff::replay

namespace opdiff {
namespace {

using replay::Formula;
using replay::kLeastLimit;
using replay::PreparedReplay;
using replay::Records;
using replay::Residual;

constexpr double kNever = std::numeric_limits<double>::infinity();
constexpr uint32_t kMaxVariants = 64;

// One element may be off by this many times the limit of the L2 error. In a projection, large elements can cancel and
// leave their rounding behind.
double WorstFactor(const PreparedReplay& attempt) { return attempt.partial && attempt.is_product ? 16 : 4; }

// Some kernels sum a gradient over the batch in its own narrow type, and n roundings add up to about sqrt(n) / 2.
double SummingFactor(const Records& records) {
  const Value* incoming = records.backward == nullptr ? nullptr : FirstTensor(*records.backward, Role::kInput);
  if (incoming == nullptr || records.output->shape().size() > 1) return 1;
  return std::clamp(
      std::sqrt(static_cast<double>(incoming->elements()) / static_cast<double>(records.output->elements())) / 2, 1.0,
      10.0);
}

// The roundoff of the narrowest float that the operator touches, and that of its inputs alone.
struct Roundoffs {
  double any = 0;
  double inputs = 0;
};

Roundoffs RoundoffsOf(const Records& records) {
  Roundoffs roundoffs;
  const auto roundoff = [](const Value& value) { return value.dtype() ? UnitRoundoff(*value.dtype()) : 0; };
  for (const Value& value : records.forward->values) {
    roundoffs.any = std::max(roundoffs.any, roundoff(value));
    if (value.role != Role::kOutput) roundoffs.inputs = std::max(roundoffs.inputs, roundoff(value));
  }
  roundoffs.any = std::max(roundoffs.any, roundoff(*records.output));
  return roundoffs;
}

struct Reproduction {
  Residual residual;
  uint32_t variant;
};

// The variant of the formula that fits the golden best, if any fits.
std::optional<Reproduction> Reproduce(const Formula& formula, const Records& records, double norm) {
  const double roundoff = RoundoffsOf(records).any;
  double limit = std::max(3 * roundoff, 5 * kLeastLimit);
  std::optional<Reproduction> best;
  uint32_t variants = 1;
  for (uint32_t variant = 0; variant < std::min(variants, kMaxVariants); ++variant) {
    const std::optional<PreparedReplay> attempt = replay::Prepare(formula, records, {.variant = variant}, variants);
    const std::optional<Residual> residual = attempt ? Evaluate(*attempt, 2 * limit * norm) : std::nullopt;
    if (!residual || residual->error >= limit) continue;
    best = {*residual, variant};
    limit = residual->error;
    if (limit <= roundoff) break;  // No other variant can do better.
  }
  return best;
}

// A product sums in a wider type and rounds once. Other formulas, and operands that are narrowed first, round on the
// way: the golden's own error, in its own roundoffs, shows how much that is magnified.
void SetLimits(const Records& target, const Records& golden, const PreparedReplay& attempt, const Residual& reproduced,
               Replay& replay) {
  const Roundoffs own = RoundoffsOf(target);
  const double golden_roundoff = RoundoffsOf(golden).any;
  double factor = golden_roundoff < kLeastLimit ? 8 : 3;
  // Fused attention keeps its scores and sums wide too, and rounds only its weights on the way.
  const bool attends = target.forward->traits->type.ends_with("attention");
  if (attends) replay.limit *= target.backward == nullptr ? 1.5 : 4;
  // Its gradients are differences of like terms, which cancel where the weights are nearly even.
  if (attends && target.backward != nullptr && golden_roundoff > 0)
    factor = std::max(factor, own.any / golden_roundoff);
  if (!attends && (!attempt.is_product || own.inputs < own.any) && golden_roundoff > 0)
    factor = std::max(factor, 2 * own.any / golden_roundoff);
  replay.limit = std::max(replay.limit, factor * reproduced.error);
  replay.worst_limit = std::max(WorstFactor(attempt) * replay.limit, 2 * factor * reproduced.worst);
}

// Operands that are one bit coarser show how much the terms cancel. It gives twice what they add to a replay's errors.
Residual NoiseOfCancelling(const Formula& formula, const Records& records, double roundoff, const Replay& replay) {
  uint32_t variants = 1;
  auto coarse = replay::Prepare(formula, records,
                                {.variant = replay.variant, .mantissa_bits = replay::CoarserBits(roundoff)}, variants);
  if (coarse) coarse->exact_in.reset();
  const std::optional<Residual> moved = coarse ? Evaluate(*coarse, kNever) : std::nullopt;
  const auto noise = [](double with, double without) {
    return 2 * std::sqrt(std::max(0.0, with * with - without * without));
  };
  if (!moved || !std::isfinite(moved->error)) return {};
  return {noise(moved->error, replay.error), noise(moved->worst, replay.worst)};
}

// Whether the module only passes its input to its last call, and returns that call's output.
bool WrapsOneCall(const Run& run, const Operator& module) {
  if (module.kind != OpKind::kModule || &module == run.ops.data()) return false;
  const Operator& call = *(&module - 1);
  const auto same = [&](Role role) {
    const Value* a = FirstTensor(module, role);
    return a != nullptr && a->HasStatistics() &&
           std::any_of(call.values.begin(), call.values.end(), [&](const Value& b) {
             return b.role == role && b.elements() == a->elements() && b.statistics == a->statistics;
           });
  };
  return call.kind == OpKind::kCall && same(Role::kInput) && same(Role::kOutput) &&
         replay::FindFormula(call) != nullptr;
}

}  // namespace

int replay::CoarserBits(double roundoff) { return -std::ilogb(roundoff) - 2; }

std::optional<Replay> replay::ReplayWith(const Records& own, const Substitutes& tensors, double roundoff,
                                         double noise) {
  const Formula* formula = FindFormula(*own.forward);
  if (formula == nullptr || !HoldsFloats(*own.output)) return std::nullopt;
  const auto with = [&](const Run& run) { return Records{&run, own.forward, nullptr, own.output}; };
  // The other implementation may round several times where the formula rounds once.
  constexpr double kRoundings = 2;
  constexpr double kQuantizationSpread = 3;
  Replay replay{.limit = std::max(kRoundings * roundoff + kQuantizationSpread * noise, 4 * kLeastLimit),
                .reference = Reference::kGoldenFormula};
  uint32_t variants = 1;
  const auto evaluate = [&] {
    std::optional<PreparedReplay> attempt =
        Prepare(*formula, with(tensors.target), {.variant = replay.variant}, variants);
    if (attempt) attempt->exact_in.reset();
    const std::optional<Residual> residual = attempt ? Evaluate(*attempt, kNever) : std::nullopt;
    if (!residual) return false;
    std::tie(replay.error, replay.worst) = std::tie(residual->error, residual->worst);
    replay.worst_limit = 3 * WorstFactor(*attempt) * replay.limit;
    return true;
  };
  const bool evaluated = evaluate();
  // A call states its settings, while any class may have the name of a norm, and compute something else.
  if (variants == 1 && (!evaluated || (!replay.Failed() && own.forward->kind == OpKind::kCall)))
    return evaluated ? std::optional(replay) : std::nullopt;
  if (&tensors.golden != &tensors.target) {
    const auto reproduced =
        Reproduce(*formula, with(tensors.golden), own.output->statistics[kNorm].Number().value_or(kNever));
    if (!reproduced ||
        (std::exchange(replay.variant, reproduced->variant) != reproduced->variant ? !evaluate() : !evaluated))
      return std::nullopt;
    replay.limit += 2 * reproduced->residual.error;
  }
  replay.verified = true;
  if (!replay.Failed()) return replay;
  const Residual cancelling = NoiseOfCancelling(*formula, with(tensors.coarse), roundoff, replay);
  replay.limit = std::hypot(replay.limit, cancelling.error);
  replay.worst_limit += cancelling.worst;
  return replay;
}

Replayer::Side::Side(const Run& own) : run(own), forward(ForwardRecords(own)), backward(own.ops.size(), kNoIndex) {
  for (uint32_t index = 0; index < own.ops.size(); ++index) {
    if (own.ops[index].phase == Phase::kBackward && forward[index] != kNoIndex) backward[forward[index]] = index;
  }
}

std::optional<Records> Replayer::Side::RecordsOf(const Value& output) const {
  const uint32_t own_forward = forward[output.op];
  if (run.compiled || own_forward == kNoIndex || run.ops[own_forward].kind == OpKind::kSaved) return std::nullopt;
  if (own_forward == output.op) return Records{&run, &run.ops[own_forward], nullptr, &output};
  const uint32_t own_backward = run.ops[output.op].phase == Phase::kBackward ? output.op : backward[own_forward];
  if (own_backward == kNoIndex) return std::nullopt;
  return Records{&run, &run.ops[own_forward], &run.ops[own_backward], &output};
}

Replayer::Replayer(const MeasuredRuns& runs, const Evidence& evidence)
    : runs_(runs),
      target_(runs.target),
      golden_(runs.golden),
      run_floor_(Floor(evidence.precision)),
      stated_floor_(evidence.stated_floor) {
  const auto is_empty = [](const Value& value) { return value.IsTensor() && value.elements() == 0; };
  for (const Operator& op : runs.golden.ops) {
    if (op.kind == OpKind::kCall && op.phase == Phase::kForward && std::ranges::none_of(op.values, is_empty))
      golden_calls_.try_emplace(op.type, &op);
  }
}

const Operator* Replayer::ForwardOf(const Operator& op) const {
  const uint32_t forward = target_.forward[static_cast<size_t>(&op - runs_.target.ops.data())];
  return forward == kNoIndex ? nullptr : &runs_.target.ops[forward];
}

bool Replayer::WorthReplaying(const Records& records) const {
  const Value& output = *records.output;
  if (records.backward != nullptr) return true;
  const bool holds_indices = HoldsIntegers(output);
  if (&output != FirstTensor(*records.forward, Role::kOutput) && !holds_indices) return false;
  const Operator* golden = runs_.pairing.ops[output.op].golden;
  return !WrapsOneCall(runs_.target, *records.forward) || golden == nullptr || !WrapsOneCall(runs_.golden, *golden) ||
         (records.forward - 1)->traits->type != (golden - 1)->traits->type;
}

double Replayer::InputError(const Operator& op) const {
  double largest = 0;
  for (const Value& value : op.values) {
    const auto* metrics = runs_.measurements.Get<Metrics>(runs_.pairing.IndexOf(value));
    if (value.role != Role::kOutput && metrics != nullptr) largest = std::max(largest, metrics->RelativeError());
  }
  return largest;
}

std::optional<PreparedReplay> Replayer::Prepare(const Value& output, const replay::ReplayOptions& options) const {
  return target_.Prepare(output, options);
}

std::optional<PreparedReplay> Replayer::PrepareGolden(const Value& output, const replay::ReplayOptions& options) const {
  return golden_.Prepare(output, options);
}

std::optional<PreparedReplay> Replayer::Side::Prepare(const Value& output, const replay::ReplayOptions& options) const {
  const std::optional<Records> records = RecordsOf(output);
  const Formula* formula = records ? replay::FindFormula(*records->forward) : nullptr;
  uint32_t variants = 1;
  return formula == nullptr ? std::nullopt : replay::Prepare(*formula, *records, options, variants);
}

std::optional<Residual> Replayer::Side::MoveAgain(const Operator* op) const {
  // In a run that was joined from ranks, indices and axes still speak of one rank's share.
  const Value* output = op == nullptr || run.sharding ? nullptr : FirstTensor(*op, Role::kOutput);
  const std::optional<PreparedReplay> attempt = output == nullptr ? std::nullopt : Prepare(*output, {});
  return attempt && attempt->exact_in ? Evaluate(*attempt, kNever) : std::nullopt;
}

// No rounding has to be learnt from the golden, so its call vouches for the formula whatever its shapes are. Where it
// has no such call, as for an expert that only the target uses, another of that type does.
std::optional<Replay> Replayer::CheckExactly(const Value& output) const {
  const OpPair& op = runs_.pairing.ops[output.op];
  const std::optional<Residual> own =
      &output == FirstTensor(*op.target, Role::kOutput) ? target_.MoveAgain(op.target) : std::nullopt;
  if (!own) return std::nullopt;
  Replay replay{.error = own->error, .worst = own->worst};
  if (!replay.Failed()) {
    // Other integers from the same inputs are no close call, which a clean replay would make them.
    const bool unexplained = HoldsIntegers(output) &&
                             runs_.measurements.Get<Metrics>(runs_.pairing.IndexOf(output)) != nullptr &&
                             InputError(*op.target) == 0;
    return unexplained ? std::nullopt : std::optional(replay);
  }
  const bool alike = op.golden != nullptr && replay::FindFormula(*op.golden) == replay::FindFormula(*op.target);
  std::optional<Residual> golden = golden_.MoveAgain(alike ? op.golden : nullptr);
  if (const auto other = golden_calls_.find(op.target->type); !golden && other != golden_calls_.end())
    golden = golden_.MoveAgain(other->second);
  if (golden && (golden->error > 0 || golden->worst > 0)) return std::nullopt;
  replay.verified = golden.has_value();
  return replay;
}

std::optional<Replay> Replayer::CheckAlone(const Value& output) const {
  if (output.role != Role::kOutput || !output.IsTensor() || output.file.empty() || output.elements() == 0)
    return std::nullopt;
  // A weight's gradient may also come from a tied module, or from a penalty.
  if (runs_.target.OperatorOf(output).phase == Phase::kParameterGradient) return std::nullopt;
  const std::optional<Records> records = target_.RecordsOf(output);
  const Formula* formula = records ? replay::FindFormula(*records->forward) : nullptr;
  if (formula == nullptr || !WorthReplaying(*records)) return std::nullopt;
  // Any class may have the name of a norm or an activation, and compute something else.
  const Operator& op = *records->forward;
  const bool is_known = op.Has(Trait::kMatrixProduct) && op.traits->type == formula->type &&
                        (&op == runs_.target.ops.data() || (&op - 1)->parent_name != op.name);
  // A call's backward record is that of its last node, which for attention may be just one of its steps.
  if (op.Has(Trait::kAttention) && &op != &runs_.target.OperatorOf(output)) return std::nullopt;
  // A linear module may also sum over the ranks, where only its calls would show that.
  if (op.kind == OpKind::kModule && (!is_known || runs_.has_peers)) return std::nullopt;
  if (formula->exact) return CheckExactly(output);
  const double roundoff = RoundoffsOf(*records).any;
  const double rms = output.statistics[kNorm].Number().value_or(0) / std::sqrt(static_cast<double>(output.elements()));
  const double limit =
      std::max({4 * roundoff * SummingFactor(*records), 4 * kLeastLimit, run_floor_ / 8, 3 * stated_floor_}) +
      2 * Underflow(output.dtype(), rms);
  // A setting that the record lacks may have any of its usual values, so the best variant counts.
  std::optional<Replay> best;
  for (uint32_t variant = 0, variants = 1; variant < std::min(variants, kMaxVariants) && (!best || best->Failed());
       ++variant) {
    const auto attempt = replay::Prepare(*formula, *records, {.variant = variant}, variants);
    const auto residual = attempt ? Evaluate(*attempt, kNever) : std::nullopt;
    if (residual && (!best || residual->error < best->error))
      best = {residual->error, limit, residual->worst, 2 * WorstFactor(*attempt) * limit, variant, true};
  }
  if (!best || !best->Failed() || roundoff == 0) return best;
  // A sum or a gradient that is zero in theory holds only the rounding of its terms, and so does the replay.
  const Operator& own = runs_.target.OperatorOf(output);
  const Value* terms =
      own.phase == Phase::kBackward || output.elements() == 1 ? FirstTensor(own, Role::kInput) : nullptr;
  const auto norm = [](const Value& value) { return value.statistics[kNorm].Number().value_or(0); };
  double replayed = best->error == 1 ? kNever : norm(output) / std::abs(1 - best->error);
  if (const auto attempt = output.elements() == 1 ? target_.Prepare(output, {.variant = best->variant}) : std::nullopt)
    attempt->computed.Fill(0, 1, &replayed);
  if (terms != nullptr) {
    // One number may be a mean, so it is set against a single term.
    const double count = own.phase == Phase::kBackward ? 1 : static_cast<double>(terms->elements());
    if (std::max(norm(output), std::abs(replayed)) < limit * norm(*terms) / std::sqrt(count)) return std::nullopt;
  }
  const Residual noise = NoiseOfCancelling(*formula, *records, roundoff, *best);
  best->limit += noise.error;
  best->worst_limit += noise.worst;
  return best;
}

std::optional<Replay> Replayer::Check(const Value& output) const {
  if (output.role != Role::kOutput || !output.IsTensor() || output.file.empty()) return std::nullopt;
  const size_t index = runs_.pairing.IndexOf(output);
  const auto* metrics = runs_.measurements.Get<Metrics>(index);
  const std::optional<Records> target = target_.RecordsOf(output);
  if (!target || (metrics != nullptr && metrics->Identical())) return std::nullopt;
  // A module is held to what the golden's class computes, since its own would clear a GELU that stands for a SiLU.
  const Operator* partner = runs_.pairing.ops[output.op].golden;
  const bool both_modules =
      partner != nullptr && partner->kind == OpKind::kModule && target->forward->kind == OpKind::kModule;
  const Formula* formula = both_modules ? replay::FindFormula(*partner) : nullptr;
  if (formula == nullptr) formula = replay::FindFormula(*target->forward);
  if (formula == nullptr || !WorthReplaying(*target)) return std::nullopt;
  if (formula->exact) return CheckExactly(output);

  // An own error far below the run's precision harms nothing, even in a wider operator.
  Replay replay{.limit = std::max({2 * RoundoffsOf(*target).any * SummingFactor(*target), kLeastLimit, run_floor_ / 16,
                                   3 * stated_floor_})};
  const ValuePair& pair = runs_.pairing.values[index];
  if (metrics != nullptr) {
    const double rms = metrics->golden_norm / std::sqrt(static_cast<double>(metrics->elements));
    if (metrics->max_absolute_error <= kLeastLimit * rms && metrics->nonfinite_mismatches == 0) return std::nullopt;
    replay.limit += 2 * Underflow(output.dtype(), rms);
  }

  const auto record = [&](const std::optional<Residual>& residual) -> std::optional<Replay> {
    if (!residual) return std::nullopt;
    replay.error = residual->error;
    replay.worst = residual->worst;
    return replay;
  };

  uint32_t variants = 1;
  std::optional<PreparedReplay> attempt = replay::Prepare(*formula, *target, {}, variants);
  if (attempt) replay.worst_limit = WorstFactor(*attempt) * replay.limit;
  const OpPair& op = runs_.pairing.ops[output.op];
  if (metrics == nullptr || op.reason >= PairReason::kFused) {
    // The golden has no such record. Only a call that states all its settings can stand alone.
    const bool stands_alone =
        attempt && variants == 1 && op.target->kind == OpKind::kCall && target->backward == nullptr;
    replay.limit *= 2;
    replay.worst_limit *= 4;
    return stands_alone ? record(Evaluate(*attempt, kNever)) : std::nullopt;
  }

  // The golden need not be replayed while the target is sound and its error has not grown.
  const bool grew = metrics->RelativeError() > 2 * (InputError(*op.target) + run_floor_);
  if (attempt && variants == 1 && !grew && record(Evaluate(*attempt, 2 * replay.limit * metrics->target_norm)) &&
      !replay.Failed()) {
    return replay;
  }
  const std::optional<Records> golden = golden_.RecordsOf(*pair.golden);
  const std::optional<Reproduction> reproduced =
      golden ? Reproduce(*formula, *golden, metrics->golden_norm) : std::nullopt;
  if (!reproduced) return std::nullopt;
  replay.variant = reproduced->variant;
  replay.verified = true;
  attempt = replay::Prepare(*formula, *target, {.variant = replay.variant}, variants);
  if (!attempt) return std::nullopt;
  SetLimits(*target, *golden, *attempt, reproduced->residual, replay);
  return record(Evaluate(*attempt, kNever));
}

}  // namespace opdiff
