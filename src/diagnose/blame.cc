#include "diagnose/blame.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>

#include "base/text.h"
#include "diagnose/excuses.h"
#include "diagnose/finding.h"
#include "diagnose/nature.h"
#include "diagnose/rounding.h"
#include "diagnose/tolerance.h"
#include "match/op_type.h"

namespace opdiff {
namespace {

using Kind = Difference::Kind;

// A value in hand.
struct Item {
  const ValuePair& pair;
  size_t index;
  Difference difference;

  const Value& value() const { return *pair.target; }
  bool Discrete() const {
    const auto exact = [](const Value& side) { return side.dtype() && IsExact(*side.dtype()); };
    return exact(*pair.target) && exact(*pair.golden);
  }
  bool Comparable() const { return difference.kind == Kind::kNumeric && !Discrete(); }

  // The same pair of tensors, recorded again or reshaped, has the same error to many digits.
  uint64_t Identity() const {
    return (uint64_t{std::bit_cast<uint32_t>(static_cast<float>(difference.error))} << 32) + 8 * value().elements() +
           static_cast<uint64_t>(difference.kind);
  }
};

// What is known of an operator once its inputs are judged.
struct OpRecord {
  double input_error = kUnknown;
  std::optional<Assessment> spoiled;  // What its outputs get because of its inputs, or of what it encloses.
  bool pristine = true;               // Its inputs are no worse than what came before any finding.
  bool encloses = false;
  bool blamed = false;  // It, or something in it, has a finding.
};

class Walk {
 public:
  Walk(const MeasuredRuns& runs, const Selection& selection, const History& history, Diagnosis& diagnosis)
      : runs_(runs),
        selection_(selection),
        history_(history),
        diagnosis_(diagnosis),
        expectation_(runs, diagnosis.evidence, diagnosis.precision, history),
        excuses_(runs, expectation_),
        records_(runs.target.ops.size()),
        independent_(runs.target.independent || runs.golden.independent) {
    for (const Operator& op : runs.target.ops) {
      if (op.parent != kNoIndex) records_[op.parent].encloses = true;
    }
  }

  History Run() {
    for (op_ = 0; op_ < runs_.pairing.ops.size(); ++op_) {
      argument_ = SIZE_MAX;
      for (const ValuePair& pair : runs_.pairing.ValuesOf(runs_.pairing.ops[op_])) {
        const size_t index = runs_.pairing.IndexOf(pair);
        const Item item{pair, index, DifferenceOf(runs_.pairing, runs_.measurements, index)};
        const Assessment assessment = diagnosis_.values[index] = Assess(item);
        if (pair.Whole()) Remember(item, assessment);
      }
    }
    return {std::max(history_.baseline, expectation_.baseline()), history_.diverged || taint_.has_value()};
  }

 private:
  const Operator& op() const { return runs_.target.ops[op_]; }
  const Nature& nature() { return natures_.Of(op()); }
  OpRecord& record() { return records_[op_]; }

  // Null in the forward pass.
  const OpRecord* ForwardRecord() {
    if (op().phase == Phase::kForward) return nullptr;
    if (forward_.empty()) forward_ = ForwardRecords(runs_.target);
    return forward_[op_] == kNoIndex ? nullptr : &records_[forward_[op_]];
  }

  Assessment Assess(const Item& item) {
    if (item.pair.target == nullptr) return {.state = selection_.Ignored(op_) ? State::kIgnored : State::kGoldenOnly};
    if (selection_.Ignored(op_)) return AssessIgnored(item);
    if (item.pair.golden == nullptr)
      return FailsAlone(item) ? Report(item, Cause::kKernel, kUnknown) : Assessment{.state = State::kTargetOnly};
    const Kind kind = item.difference.kind;
    if (kind != Kind::kIdentical && item.pair.HasTensor() && nature().IsUnwritten(op(), item.value())) {
      return {.state = State::kIgnored, .reason = Reason::kUnwritten};
    }
    if (kind == Kind::kSkipped) return {};
    if (const Tolerance* tolerance = selection_.ToleranceOf(op_);
        tolerance != nullptr && (kind == Kind::kIdentical || kind == Kind::kNumeric)) {
      return AssessTolerance(item, *tolerance);
    }
    if (kind == Kind::kIdentical) return {.state = State::kIdentical};
    if (kind == Kind::kScalar) return AssessScalar(item);
    if (op().kind == OpKind::kSaved) return AssessSaved(item);
    if (item.value().role == Role::kOutput) return AssessOutput(item);
    return nature().IsWeight(op(), item.value()) ? AssessWeight(item) : AssessInput(item);
  }

  void Remember(const Item& item, const Assessment& assessment) {
    if (!item.pair.HasTensor() || assessment.state == State::kNotCompared) return;
    const bool sound = assessment.state == State::kIdentical ||
                       (assessment.state == State::kRounding && assessment.reason != Reason::kAfterCloseCall &&
                        assessment.reason != Reason::kCloseCall);
    if (!sound || assessment.reason != Reason::kNone) notable_[item.Identity()] = assessment;
    if (item.value().role == Role::kOutput) {
      seen_output_ = true;
      // Saved tensors have no edges. An error that one of them lacks cannot reach the next.
      if (op().kind == OpKind::kSaved && sound && item.difference.error <= expectation_.Level()) taint_.reset();
    } else if (assessment.reason != Reason::kUnwritten || !nature().IsUnwritten(op(), item.value())) {
      if (!sound && (!record().spoiled || assessment.state != State::kIgnored))
        record().spoiled = Consequence(assessment);
      if (sound || assessment.state != State::kIgnored)
        record().input_error = std::fmax(record().input_error, item.Discrete() ? 0 : item.difference.error);
      record().pristine = record().pristine && sound && item.difference.error <= expectation_.Level();
    }
  }

  static Assessment Consequence(const Assessment& cause) {
    if (cause.state == State::kFaulty) return {.state = State::kInherited};
    if (cause.reason == Reason::kByUser) return {.state = State::kIgnored, .reason = Reason::kAfterIgnored};
    return {.state = cause.state,
            .reason = cause.reason == Reason::kCloseCall ? Reason::kAfterCloseCall : cause.reason};
  }

  // From here on, an error without evidence of its own is put down to this.
  Assessment Taint(const Assessment& cause) {
    if (!independent_ && (!taint_ || cause.state == State::kFaulty)) taint_ = Consequence(cause);
    return cause;
  }

  Assessment Accept(const Item& item, double expected, Reason reason = Reason::kNone) {
    if (!taint_ || taint_->reason == Reason::kAfterCloseCall) expectation_.Accept(op_, item.difference);
    return {expected, State::kRounding, reason};
  }

  Assessment Report(const Item& item, Cause cause, double expected, size_t culprit = SIZE_MAX) {
    if (culprit == SIZE_MAX) culprit = op_;
    if (records_[culprit].blamed && cause != Cause::kWeight && op().kind != OpKind::kSaved)
      return {expected, State::kInherited};
    const Kind kind = item.difference.kind;
    if ((kind == Kind::kSize || kind == Kind::kType) && cause != Cause::kWeight && cause != Cause::kInputData)
      cause = Cause::kShape;
    Finding& finding =
        diagnosis_.findings.emplace_back(MakeFinding(runs_, runs_.pairing.ops[culprit], item.index, cause));
    finding.expected_error = item.Discrete() ? 0 : expected;
    finding.communicates = nature().communicates;
    if (item.value().role == Role::kOutput) {
      finding.input_error = record().input_error;
      finding.inputs_inherit = record().spoiled || (taint_ && !record().pristine);
    }
    if (const Replay* replay = diagnosis_.evidence.ReplayOf(item.index); replay != nullptr && replay->Failed())
      finding.replay = *replay;
    const Assessment faulty{finding.expected_error, State::kFaulty};
    for (size_t at = op_; at != kNoIndex; at = runs_.target.ops[at].parent) {
      records_[at].blamed = true;
      records_[at].spoiled = Consequence(faulty);
    }
    return Taint(faulty);
  }

  static Assessment Expecting(Assessment assessment, double expected) {
    assessment.expected_error = expected;
    return assessment;
  }

  std::optional<Assessment> SeenBefore(const Item& item, double expected) {
    const auto found = notable_.find(item.Identity());
    if (found == notable_.end()) return std::nullopt;
    Assessment assessment = Expecting(Consequence(found->second), expected);
    if (assessment.reason == Reason::kReplayed) assessment.reason = Reason::kSeenBefore;
    return assessment;
  }

  Assessment AssessIgnored(const Item& item) {
    const Assessment ignored{.state = State::kIgnored, .reason = Reason::kByUser};
    const Kind kind = item.difference.kind;
    if (kind == Kind::kUnpaired || kind == Kind::kSkipped || kind == Kind::kIdentical || kind == Kind::kScalar)
      return ignored;
    if (!item.Comparable() ||
        !expectation_.OfActivation(op_, item.pair, item.difference, {.several_operators = true}).Within())
      return Taint(ignored);
    Accept(item, kUnknown);
    return ignored;
  }

  Assessment AssessTolerance(const Item& item, const Tolerance& tolerance) {
    if (!item.pair.HasTensor()) return {.state = State::kIdentical};
    const std::optional<std::string> miss = MissedTolerance(runs_, diagnosis_.evidence, item.index, tolerance);
    const double expected = tolerance.exact ? 0 : tolerance.relative_l2.value_or(kUnknown);
    if (!miss)
      return item.difference.kind == Kind::kIdentical ? Assessment{expected, State::kIdentical}
                                                      : Accept(item, expected, Reason::kTolerance);
    const bool is_weight = nature().IsWeight(op(), item.value());
    if (const auto seen = SeenBefore(item, expected); seen && seen->state != State::kRounding && !independent_)
      return *seen;
    if (taint_ && taint_->reason != Reason::kAfterCloseCall && !is_weight) return Expecting(*taint_, expected);
    const Assessment assessment = Report(item, Cause::kTolerance, expected);
    if (assessment.state == State::kFaulty) diagnosis_.findings.back().particulars = *miss;
    return assessment;
  }

  // A float that the program spells out is a setting. Any other argument matters only if the output shows it.
  Assessment AssessScalar(const Item& item) {
    const Value& target = item.value();
    const Value& golden = *item.pair.golden;
    const Assessment harmless{.state = State::kIgnored, .reason = Reason::kNoEffect};
    if (MeantToDiffer(target, golden) || op().type != runs_.pairing.ops[op_].golden->type)
      return {.state = State::kIgnored, .reason = Reason::kOtherForm};
    const bool floats = target.scalar.type() == Scalar::Type::kFloat && golden.scalar.type() == Scalar::Type::kFloat;
    const double error = floats ? std::abs(*target.scalar.Number() / *golden.scalar.Number() - 1) : kUnknown;
    constexpr size_t kLiteralCharacters = 8;
    const bool literal =
        std::max(target.scalar.ToString().size(), golden.scalar.ToString().size()) <= kLiteralCharacters;
    const double expected = floats && !literal ? 4 * expectation_.Level() : 0;
    if (error <= expected) return {expected, State::kRounding};
    if (taint_ && !(floats && literal)) return *taint_;
    if (op().kind == OpKind::kSaved) return Report(item, Cause::kArgument, kUnknown);
    const bool idle = nature().random && !nature().DrawsNumbers(op());
    if (floats && !idle && target.role == Role::kInput && !record().spoiled &&
        runs_.pairing.ops[op_].reason <= PairReason::kOrder) {
      return Report(item, Cause::kArgument, kUnknown);
    }
    if (target.role == Role::kInput && argument_ == SIZE_MAX) argument_ = item.index;
    return harmless;
  }

  Assessment AssessSaved(const Item& item) {
    const bool is_weight = independent_ && (Contains(op().name, "weight") || Contains(op().name, "bias"));
    const Gauge gauge =
        is_weight ? expectation_.OfWeight(item.pair, item.difference)
                  : expectation_.OfActivation(op_, item.pair, item.difference, {.several_operators = !independent_});
    if (item.Comparable() && gauge.Within()) return Accept(item, gauge.expected);
    return taint_ ? Expecting(*taint_, gauge.expected) : Report(item, Cause::kTensor, gauge.expected);
  }

  Assessment AssessWeight(const Item& item) {
    const Gauge gauge = expectation_.OfWeight(item.pair, item.difference);
    if (item.Comparable() && gauge.Within()) {
      // A bias that starts at zero has a large relative error and no effect.
      return item.value().shape().size() < 2 ? Assessment{gauge.expected, State::kRounding}
                                             : Accept(item, gauge.expected);
    }
    if (const auto seen = SeenBefore(item, gauge.expected); seen && std::isfinite(item.difference.error)) return *seen;
    if (history_.diverged) return Expecting(Consequence(Taint({.state = State::kFaulty})), gauge.expected);
    // Running statistics follow the activations.
    const bool is_buffer =
        item.value().role == Role::kInput && item.value().requires_grad == false && nature().DrawsOnBatch(op());
    if (is_buffer) return AssessInput(item);
    if (item.value().role == Role::kParameter && record().blamed && !std::isfinite(item.difference.error))
      return {gauge.expected, State::kInherited};
    if (item.value().role == Role::kInput && record().spoiled && item.difference.kind != Kind::kNumeric)
      return *record().spoiled;
    return Report(item, Cause::kWeight, gauge.expected);
  }

  // The innermost module that does not itself receive the tensor is the one whose own code made it.
  size_t Maker(const Item& item) const {
    uint32_t above = op().parent;
    const auto receives = [&](uint32_t module) {
      const std::span<const ValuePair> pairs = runs_.pairing.ValuesOf(runs_.pairing.ops[module]);
      return std::any_of(pairs.begin(), pairs.end(), [&](const ValuePair& pair) {
        if (!pair.Whole() || pair.target->role == Role::kOutput) return false;
        const size_t index = runs_.pairing.IndexOf(pair);
        return Item{pair, index, DifferenceOf(runs_.pairing, runs_.measurements, index)}.Identity() == item.Identity();
      });
    };
    while (above != kNoIndex && (!runs_.pairing.ops[above].Whole() || receives(above)))
      above = runs_.target.ops[above].parent;
    return above == kNoIndex ? SIZE_MAX : above;
  }

  // Whether rounding upstream can have tipped the choices that this tensor holds, or that gave it its rows.
  bool IsCloseCall(const Item& item) {
    if (expectation_.baseline() == 0) return false;
    if (!item.Discrete())
      return item.difference.kind != Kind::kNonFinite && op().phase == Phase::kForward &&
             AmongExperts(runs_.target, op()) && Floor(diagnosis_.precision) > 1e-4;
    const Metrics* metrics = item.difference.metrics;
    if (metrics == nullptr || nature().steps) return true;
    return static_cast<double>(metrics->differing) <=
           2 + static_cast<double>(metrics->elements) * std::min(0.5, 30 * expectation_.Level());
  }

  std::optional<Assessment> Excuse(const Item& item, const Gauge& gauge) {
    if (excuses_.ZeroInTheory(op_, item.pair, item.difference))
      return Assessment{gauge.expected, State::kRounding, Reason::kZeroInTheory};
    if (excuses_.OtherForm(op_, item.pair, item.difference))
      return Assessment{gauge.expected, State::kIgnored, Reason::kOtherForm};
    if (item.Comparable() && excuses_.Passing(op_, gauge))
      return Assessment{gauge.expected, State::kRounding, Reason::kPassing};
    return std::nullopt;
  }

  Assessment AssessInput(const Item& item) {
    const double jumps = op().phase == Phase::kForward ? 0 : kUnseenGate;
    const Gauge gauge =
        expectation_.OfActivation(op_, item.pair, item.difference, {.several_operators = true, .jumps = jumps});
    if (const auto seen = SeenBefore(item, gauge.expected)) return *seen;
    if (item.Comparable() && gauge.Within()) return Accept(item, gauge.expected);
    if (record().spoiled && record().spoiled->reason != Reason::kOtherForm)
      return Expecting(*record().spoiled, gauge.expected);
    if (const auto excused = Excuse(item, gauge); excused && (!taint_ || excused->state == State::kRounding))
      return *excused;
    if (taint_) return Expecting(*taint_, gauge.expected);
    const size_t maker = Maker(item);
    const bool from_outside = !seen_output_ || (maker == SIZE_MAX && item.Discrete());
    if (from_outside && history_.diverged)
      return Expecting(Consequence(Taint({.state = State::kFaulty})), gauge.expected);
    if (from_outside) return Report(item, Cause::kInputData, gauge.expected);
    if (IsCloseCall(item)) return Taint({gauge.expected, State::kRounding, Reason::kCloseCall});
    return Report(item, Cause::kUndumpedCode, gauge.expected, maker);
  }

  // A replay that the golden cannot vouch for counts only if what follows is off by about as much.
  bool FailsAlone(const Item& item) const {
    const Replay* replay = diagnosis_.evidence.ReplayOf(item.index);
    return replay != nullptr && replay->Failed() && (replay->verified || excuses_.ErrorAfter(op_) > replay->error / 3);
  }

  Gauge GaugeOutput(const Item& item) {
    const bool backward = op().phase != Phase::kForward;
    const bool opaque = record().encloses || op().phase == Phase::kParameterGradient ||
                        runs_.pairing.ops[op_].reason >= PairReason::kFused;
    Allowance allowance{.several_operators = opaque,
                        .input_error = record().spoiled || std::isnan(record().input_error) ? 0 : record().input_error};
    if (backward ? nature().gate : nature().steps) allowance.jumps = kSeenGate;
    if (backward && op().kind == OpKind::kModule && allowance.jumps == 0 && record().encloses)
      allowance.jumps = kUnseenGate;
    return expectation_.OfActivation(op_, item.pair, item.difference, allowance);
  }

  Assessment AssessOutput(const Item& item) {
    const Gauge gauge = GaugeOutput(item);
    const Replay* replay = diagnosis_.evidence.ReplayOf(item.index);
    const OpRecord* forward = ForwardRecord();
    const Cause own_cause = nature().DrawsNumbers(op()) ? Cause::kRandomness
                            : record().encloses         ? Cause::kUndumpedCode
                                                        : Cause::kKernel;
    const std::optional<Assessment> seen = SeenBefore(item, gauge.expected);
    // A backward kernel works from what its forward pass left, so a fault there excuses it.
    if (FailsAlone(item) && !(forward != nullptr && forward->blamed) &&
        !(seen && seen->state == State::kInherited && op().kind == OpKind::kModule)) {
      return Report(item, own_cause == Cause::kUndumpedCode ? Cause::kKernel : own_cause, gauge.expected);
    }
    if (item.Comparable() && gauge.Within()) return Accept(item, gauge.expected);
    if (record().spoiled && record().spoiled->reason != Reason::kOtherForm)
      return Expecting(*record().spoiled, gauge.expected);
    if (seen && (op().kind == OpKind::kModule || record().spoiled || seen->state != State::kInherited)) return *seen;
    const bool acquitted = replay != nullptr && !replay->Failed() && item.difference.kind == Kind::kNumeric;
    const bool own_evidence =
        record().pristine && !record().encloses && !acquitted && !std::isnan(record().input_error) &&
        (op().phase == Phase::kForward || (forward != nullptr && forward->pristine && !forward->blamed));
    if (taint_ && !own_evidence && !(taint_->reason == Reason::kAfterCloseCall && argument_ != SIZE_MAX))
      return Expecting(*taint_, gauge.expected);
    if (const auto excused = Excuse(item, gauge)) return *excused;
    if (argument_ != SIZE_MAX) {
      const Item argument{runs_.pairing.values[argument_], argument_,
                          DifferenceOf(runs_.pairing, runs_.measurements, argument_)};
      diagnosis_.values[argument_] = Report(argument, Cause::kArgument, kUnknown);
      return {gauge.expected, State::kInherited};
    }
    if (acquitted && !item.Discrete()) return Accept(item, gauge.expected, Reason::kReplayed);
    if (acquitted || (own_cause != Cause::kRandomness && (record().input_error != 0 || !item.Discrete()) &&
                      (item.Discrete() || record().encloses || op().kind == OpKind::kModule) && IsCloseCall(item))) {
      return Taint({gauge.expected, State::kRounding, Reason::kCloseCall});
    }
    return Report(item, own_cause, gauge.expected);
  }

  static constexpr double kSeenGate = 3;
  static constexpr double kUnseenGate = 1.5;

  const MeasuredRuns& runs_;
  const Selection& selection_;
  const History& history_;
  Diagnosis& diagnosis_;
  Expectation expectation_;
  Excuses excuses_;
  Natures natures_;
  std::vector<OpRecord> records_;
  std::vector<uint32_t> forward_;
  std::unordered_map<uint64_t, Assessment> notable_;  // By Item::Identity.
  std::optional<Assessment> taint_;
  const bool independent_;
  size_t op_ = 0;
  size_t argument_ = SIZE_MAX;  // A scalar of the operator in hand that differs.
  bool seen_output_ = false;
};

}  // namespace

Diagnosis Blame(const MeasuredRuns& runs, Evidence evidence, const Selection& selection, History& history) {
  Diagnosis diagnosis{.values = std::vector<Assessment>(runs.pairing.values.size()),
                      .precision = NarrowestFloat(runs.pairing),
                      .evidence = std::move(evidence)};
  history = Walk(runs, selection, history, diagnosis).Run();
  return diagnosis;
}

}  // namespace opdiff
