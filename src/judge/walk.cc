#include "judge/walk.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "diagnose/difference.h"
#include "judge/limits.h"
#include "run/operators.h"
#include "tensor/mask.h"

namespace opdiff {
namespace {

using Kind = Difference::Kind;

// A choice goes by the differences between its scores. A large common offset leaves rounding few digits for those.
bool IsCoarse(const MeasuredPair& scores) {
  const double rms = GoldenRms(scores.pair, scores.difference);
  const double mean = scores.pair.golden->statistics[kMean].Number().value_or(0);
  if (scores.pair.golden->statistics[kMin].Number().value_or(0) <= kShallowMask) return false;
  const double growth = rms / std::sqrt(std::max(0.0, rms * rms - mean * mean));
  return growth >= limits::kGrossGrowth && growth * scores.difference.error >= limits::kNotable;
}

}  // namespace

Walk::Walk(const MeasuredRuns& runs, const Evidence& evidence, const History& history, Judgement& judgement)
    : runs_(runs),
      history_(history),
      evidence_(evidence),
      judgement_(judgement),
      training_(runs, evidence, history),
      expectation_(runs, evidence, history, training_.moved()),
      edges_(runs, evidence),
      records_(runs.target.ops.size()),
      forward_(ForwardRecords(runs.target)),
      used_(compiled() ? runs.target.value_count() : 0),
      has_tree_(HasModuleTree(runs.target)) {
  const std::vector<Operator>& ops = runs.target.ops;

  bool before_gradients = true;
  for (size_t index = 0; index < ops.size(); ++index) {
    has_calls_ = has_calls_ || ops[index].kind == OpKind::kCall;
    before_gradients = before_gradients && ops[index].phase != Phase::kBackward;
    if (before_gradients && ops[index].phase == Phase::kForward && runs.pairing.ops[index].Paired())
      last_forward_op_ = index;
    if (ops[index].parent != kNoIndex) records_[ops[index].parent].encloses = true;
    // Without the tree, only a module with weights of its own is likely to be a leaf.
    if (!has_tree_ && index > 0 && ops[index].kind == OpKind::kModule && ops[index].phase == Phase::kForward) {
      records_[index].encloses =
          FirstTensor(ops[index], Role::kParameter) == nullptr || ops[index - 1].kind == OpKind::kCall;
    }
    for (const Value& value : ops[index].values) {
      if (value.producer < used_.size()) used_[value.producer] = true;
    }
  }
  judgement.needs_history =
      runs.id.step > 0 && (!evidence.weights.empty() ||
                           !std::ranges::all_of(ops, [](const Operator& op) { return op.phase == Phase::kForward; }));
  for (size_t index = 0; index < ops.size(); ++index) {
    if (ops[index].phase == Phase::kBackward && forward_[index] != kNoIndex)
      records_[index].encloses = records_[forward_[index]].encloses;
  }
}

const OpRecord* Walk::forward_record() const {
  return forward_[op_] == kNoIndex || forward_[op_] == op_ ? nullptr : &records_[forward_[op_]];
}

void Walk::Enter(size_t op) {
  op_ = op;
  const Operator& own = runs_.target.ops[op];
  if (own.phase != Phase::kForward && !std::exchange(seen_gradient_, true)) ReportLoneGradients();
  suspect_ = nullptr;
  inputs_.clear();
  received_ = {};
  edges_.Enter(op);
  const auto uncompared = [](const ValuePair& values) {
    const Value& value = values.Either();
    return !values.Paired() && value.role != Role::kOutput &&
           (value.IsTensor() || value.scalar.type() == Scalar::Type::kFloat);
  };
  opaque_ = !compiled() && own.kind != OpKind::kSaved &&
            (pair().reason >= PairReason::kFused || std::ranges::any_of(runs_.pairing.ValuesOf(pair()), uncompared));
}

void Walk::Approach(const MeasuredPair& item) {
  same_as_ = nullptr;
  moved_ = Moved::kNothing;
  accepted_ = false;
  const Value& value = item.value();
  if (value.role != Role::kOutput || op().kind == OpKind::kSaved) {
    arriving_ = edges_.Into(item);
    return;
  }
  arriving_ = received_;
  if (compiled()) {
    // An output has an edge if its operator only hands on what another one made.
    arriving_.Join(edges_.Into(item));
    arriving_.floor = Floor(evidence().precision);  // The types in a compiled graph do not tell what it computes in.
    if (op().traits->propagation == Propagation::kQuantizing && !inputs_.empty() && evidence().quantizing_graph)
      arriving_.level = std::max(arriving_.level, QuantizationNoise(inputs_[0]));
    return;
  }
  if (item.kind() == Kind::kIdentical) return;
  const bool backward = op().phase != Phase::kForward;
  // A backward kernel works from what its forward pass left.
  if (backward && (forward_record() == nullptr || forward_record()->tainted))
    arriving_.Join({.fault = edges_.run().fault});
  if (backward && tipped_)
    arriving_.Join({.recovered = true, .moved = edges_.run().moved, .moved_error = edges_.run().moved_error});
  if (const OpRecord* forward = forward_record())
    arriving_.Join({.recovered = true, .level = forward->level, .floor = forward->floor});
  if (opaque_ || record().encloses || op().Has(Trait::kCommunicates) || std::isnan(record().input_error)) {
    arriving_.Join(edges_.Around(opaque_ || record().encloses));
  } else if (backward || item.difference.metrics == nullptr) {
    // These inputs may hide what they have inherited.
    arriving_.Join(
        {.fault = edges_.run().fault, .recovered = true, .moved = std::min(edges_.run().moved, Moved::kRows)});
  }
}

const Flow& Walk::Before() const { return edges_.order() || compiled() ? arriving_ : edges_.run(); }

LimitCheck Walk::CheckOf(const MeasuredPair& item, Allowance allowance) const {
  const bool guessed = item.value().role != Role::kOutput || opaque_ || record().encloses;
  const bool forward = op().phase == Phase::kForward;
  // Statistics bound an error only from below, so they tell what arrives only if that is nothing. Gradients that are
  // summed on their way have no edge.
  const bool tells = item.difference.metrics != nullptr
                         ? forward || (!guessed && forward_record() != nullptr && !std::isnan(record().input_error))
                         : forward && !guessed && record().input_error == 0 && arriving_.floor <= limits::kNarrowFloor;
  // A cache holds tensors from anywhere in its module.
  const bool follows_edges =
      tells && !Contains(item.value().slot, "cache") && op().kind != OpKind::kSaved && !expectation_.InOptimizer(op_);
  allowance.guessed_edges = guessed && !compiled();
  if (allowance.guessed_edges && op().phase == Phase::kForward) {
    const double level = has_tree_ && follows_edges ? arriving_.level + arriving_.floor : expectation_.Level();
    allowance.of_kind = std::max(allowance.of_kind, edges_.magnification() * level);
  }
  if (follows_edges && (has_tree_ || !allowance.guessed_edges)) allowance.from = &arriving_;
  allowance.guessed_edges = allowance.guessed_edges && item.value().role != Role::kOutput;
  LimitCheck check = expectation_.OfActivation(op_, item, allowance);
  expectation_.GoByHealthyRun(item, check);
  check.stray = check.stray || evidence_.changed_alone.contains(item.index);
  return check;
}

std::optional<Assessment> Walk::Inherited(const MeasuredPair& item, const LimitCheck& check) const {
  const std::optional<Assessment>& cause = arriving_.fault;
  if (!cause) return std::nullopt;
  if (cause->state == State::kInherited) return check.As(*cause);
  // Only a fault accounts for a NaN that appears from finite inputs.
  if (item.kind() == Kind::kNonFinite) {
    const bool unwritten = cause->reason == Reason::kUnwritten || cause->reason == Reason::kUnused;
    return !arriving_.finite || unwritten ? std::optional(check.As(*cause)) : std::nullopt;
  }
  if (cause->reason == Reason::kOtherForm) return std::nullopt;
  // An ignored operator's error passes through others, but they neither multiply it nor change their size by it.
  const bool measured = cause->reason == Reason::kAfterIgnored && arriving_.bounded && arriving_.finite &&
                        arriving_.error > 0 &&
                        (op().phase == Phase::kForward ||
                         (forward_record() != nullptr && !forward_record()->tainted && !record().encloses)) &&
                        !item.Discrete();
  const bool outgrows =
      item.kind() != Kind::kNumeric ||
      item.difference.error > limits::kGrossGrowth * (arriving_.error + check.expected / limits::kOneOperator);
  return measured && outgrows ? std::nullopt : std::optional(check.As(*cause));
}

std::optional<Assessment> Walk::SeenBefore(const MeasuredPair& item, const LimitCheck& check) {
  same_as_ = edges_.Find(item);
  if (same_as_ == nullptr) return std::nullopt;
  Assessment again = check.As(Consequence(same_as_->assessment));
  if (again.state == State::kRounding && again.reason == Reason::kNone && !check.Within())
    again.reason = Reason::kSeenBefore;
  return again;
}

bool Walk::HoldsCodes(const MeasuredPair& item) const {
  const std::optional<DType> dtype = item.value().dtype();
  const bool is_byte = dtype == DType::kInt8 || dtype == DType::kUInt8;
  if (!compiled() || (!is_byte && dtype != DType::kInt32)) return false;
  if (item.value().role != Role::kOutput) return arriving_.codes;
  return op().traits->propagation == Propagation::kQuantizing ||
         (arriving_.codes && (is_byte || op().traits->propagation == Propagation::kProduct));
}

// Returns an output's change of scale, if nothing but its inputs can account for that.
std::optional<double> Walk::OwnGain(const MeasuredPair& item, Moved moved) const {
  if (op().phase != Phase::kForward || record().encloses || opaque_ || evidence().ReplayOf(item.index) != nullptr ||
      moved != Moved::kNothing || op().Has(Trait::kCommunicates))
    return std::nullopt;
  return GainOf(item.difference.metrics);
}

// Rounding changes the scale a little, and so does a share of the noise.
double Walk::GainDeviation(const MeasuredPair& item, double gain, double share) const {
  const double noise = std::sqrt(std::max(0.0, std::pow(item.difference.error, 2) - gain * gain));
  return std::max({arriving_.floor, evidence().stated_floor, Floor(item.pair, item.difference)}) +
         evidence().quantization_noise + share * noise;
}

void Walk::AddDrift(const MeasuredPair& item, Flow& flow) const {
  const auto main = std::ranges::find_if(
      inputs_, [&](const Flow& input) { return input.gain && input.elements == item.value().elements(); });
  const std::optional<double> gain = OwnGain(item, flow.moved);
  if (!gain || main == inputs_.end()) return;
  // So do a function that is not linear, and the errors of the other inputs.
  double deviation = GainDeviation(item, *gain, limits::kNoiseInDrift) + std::abs(*main->gain - main->drift);
  for (const Flow& input : inputs_) deviation += &input == &*main ? 0 : input.error;
  flow.drift = main->drift + *gain - *main->gain;
  flow.drift_variance = main->drift_variance + deviation * deviation;
}

bool Walk::Drifts(const MeasuredPair& item) const {
  if (arriving_.fault) return false;
  Flow flow{.moved = RowsMoved(item) ? Moved::kRows : Moved::kNothing};
  // One operator's change would be lost among the deviations of a long path.
  if (const std::optional<double> gain = OwnGain(item, flow.moved); gain && !inputs_.empty()) {
    double deviation = GainDeviation(item, *gain, limits::kNoiseInOneStep);
    for (const Flow& input : inputs_) deviation += std::abs(input.gain.value_or(input.error));
    if (std::abs(*gain) > std::max(limits::kLeastDrift, limits::kOneOperator * deviation)) return true;
  }
  AddDrift(item, flow);
  return std::abs(flow.drift) >
         std::max(limits::kLeastDrift, limits::kDriftDeviations * std::sqrt(flow.drift_variance));
}

// If an output ends up far off, Close needs to know which operator magnified the error, and how much of it is rounding.
void Walk::Account(const MeasuredPair& item, Flow& flow) const {
  const bool cleared = evidence().ReplayOf(item.index) != nullptr;
  const double floor = std::max(flow.floor, arriving_.floor) + evidence().quantization_noise;
  const double share = (arriving_.vouched + floor) / (arriving_.error + floor);
  flow.vouched = std::min(flow.error, cleared ? share * flow.error : std::hypot(arriving_.vouched, floor));
  if (flow.vouched < flow.error / 2) flow.doubted = arriving_.doubted != kNoIndex ? arriving_.doubted : item.index;
  if (flow.error < limits::kNotable) return;
  std::tie(flow.growth, flow.magnifier) = std::tie(arriving_.growth, arriving_.magnifier);
  // Gradients cancel and cross gates, so only their underflow is put down to their type.
  const bool counts = op().phase == Phase::kForward ? static_cast<double>(flow.elements) >= kBroadElements
                                                    : Underflow(item.value().dtype(), flow.rms) >= limits::kRuined;
  if (const double growth = flow.error / (arriving_.error + floor); counts && growth > flow.growth)
    std::tie(flow.growth, flow.magnifier) = std::tie(growth, item.index);
}

Flow Walk::FlowOf(const MeasuredPair& item, const Assessment& assessment) const {
  if (same_as_ != nullptr && !accepted_ && assessment.state == Consequence(same_as_->assessment).state)
    return same_as_->flow;
  const Value& value = item.value();
  const bool tells =
      item.pair.Paired() && item.kind() != Kind::kSkipped &&
      !(compiled() && (assessment.reason == Reason::kOtherForm || assessment.reason == Reason::kUnwritten));
  if (!tells) {
    // It hands on what it received.
    Flow flow = compiled() ? arriving_ : Flow{};
    flow.floor = std::max(flow.floor, Floor(value.dtype()));
    if (assessment.state == State::kFaulty) flow.Join({.fault = kInherited});
    if (!compiled()) return flow;
    if (value.role == Role::kParameter && assessment.reason == Reason::kOtherForm) flow.odd_constant = &item.pair;
    const Overflow overflow = evidence().OverflowOf(item.index);
    flow.finite = flow.finite && overflow.nonfinite == 0;
    if (value.role == Role::kOutput && !inputs_.empty())
      flow.Join({.unchecked = {value.op}, .overflow = overflow.elements > 0 ? &item.pair : nullptr});
    return flow;
  }

  const Metrics* metrics = item.difference.metrics;
  // Equal elements may still be in the wrong shape.
  const double padded_error = metrics != nullptr ? metrics->padded_error : 0;
  const bool identical = item.kind() == Kind::kIdentical && !IsWrong(assessment.state) && padded_error == 0;
  const bool discrete = item.Discrete();
  Flow flow{.floor = std::max(Floor(value.dtype()), Floor(item.pair.golden->dtype())),
            .rms = discrete ? 0 : GoldenRms(item.pair, item.difference),
            .elements = value.elements(),
            .gain = discrete ? std::nullopt : GainOf(metrics),
            .compared = true,
            .finite = item.kind() != Kind::kNonFinite};
  if (flow.rms > 0 && metrics != nullptr) flow.crest = metrics->golden_magnitude / flow.rms;
  flow.recovered = identical || IsSound(assessment) || (accepted_ && !IsWrong(assessment.state));
  if (identical) return flow;
  const bool tipped = IsTipped(assessment);
  flow.moved = tipped ? moved_ : RowsMoved(item) ? Moved::kRows : Moved::kNothing;
  flow.bounded = flow.recovered || item.Gradual();
  if (!flow.recovered && !tipped) {
    flow.fault = Consequence(assessment);
  } else if (IsFault(arriving_.fault) && !edges_.order()) {
    flow.fault = arriving_.fault;
    flow.recovered = true;
  }
  if (flow.moved > Moved::kRows || discrete) {
    // Its own error says nothing, so it hands on what it received.
    const bool most_rows = assessment.reason == Reason::kCloseCall && discrete && item.TypicalError() > 0;
    flow.choice = std::min(arriving_.choice, most_rows ? item.index : kNoIndex);
    flow.Join({.recovered = true,
               .error = arriving_.error,
               .level = arriving_.level,
               .source = arriving_.source,
               .vouched = arriving_.vouched,
               .doubted = arriving_.doubted});
    const bool unchecked = flow.moved == Moved::kAll && arriving_.moved == Moved::kAll && value.role == Role::kOutput &&
                           evidence().ReplayOf(item.index) == nullptr;
    if (unchecked && flow.doubted == kNoIndex) flow.doubted = item.index;
    return flow;
  }
  if (item.kind() == Kind::kNumeric) {
    flow.moved_error = flow.moved == Moved::kRows ? item.difference.error : 0;
    const auto [less, more] = std::minmax({item.TypicalError(), item.difference.error});
    flow.error = flow.moved == Moved::kRows ? less : op().phase == Phase::kForward ? more : item.difference.error;
    flow.worst = metrics != nullptr ? metrics->worst_row_error : 0;
  }
  if (padded_error > 0) flow.Join({.recovered = true, .moved = Moved::kRows, .moved_error = padded_error});
  const bool is_weight = IsWeight(value) || assessment.limit == Limit::kTraining;
  if (const Value* output = FirstTensor(op(), Role::kOutput);
      output != nullptr && assessment.limit == Limit::kTraining && value.shape().size() < 2) {
    // A trained bias may be mostly noise, but it adds only its own small size to the output.
    const MeasuredPair result(runs_, runs_.pairing.values[runs_.pairing.IndexOf(*output)]);
    if (result.Gradual()) flow.error *= std::min(1.0, flow.rms / GoldenRms(result.pair, result.difference));
  }

  if (!is_weight) {
    // After a fault the level stands still, or a second fault could hide under the first.
    const double remembered = flow.Wrong() || (compiled() && evidence().quantizing_graph) ? limits::kLargestLevel
                              : evidence().ReplayOf(item.index) != nullptr
                                  ? 0
                                  : limits::kResurfacing * (flow.error + std::max(flow.floor, arriving_.floor));
    flow.level = std::min({arriving_.level, limits::kLargestLevel, remembered});
    flow.source = arriving_.source;
  }
  if (flow.fault || !std::isfinite(flow.error)) return flow;
  // A bias that starts at zero has a large relative error and no effect.
  if (flow.error > flow.level && (!is_weight || value.shape().size() > 1))
    std::tie(flow.level, flow.source) = std::tie(flow.error, item.index);
  if (assessment.reason == Reason::kZeroInTheory) flow.level = std::min(flow.level, limits::kLargestLevel);
  if (is_weight || assessment.reason == Reason::kTolerance || assessment.reason == Reason::kByUser) {
    flow.vouched = flow.error;
    return flow;
  }
  Account(item, flow);
  std::tie(flow.drift, flow.drift_variance) = std::tie(arriving_.drift, arriving_.drift_variance);
  if (value.role == Role::kOutput) AddDrift(item, flow);
  return flow;
}

void Walk::Leave(const MeasuredPair& item, const Assessment& assessment) {
  Assessment& kept = judgement_.values[item.index] = assessment;
  if (IsSound(kept) && item.difference.metrics != nullptr && item.difference.metrics->padded_error > 0)
    kept = {kept.expected_error, State::kRounding, Reason::kPadding, kept.limit, kept.edge};
  if (!item.pair.HasTensor() && assessment.state == State::kInherited && item.value().role == Role::kInput)
    received_.Join({.fault = kInherited});
  if (item.pair.target == nullptr || !item.pair.HasTensor()) return;
  const Value& value = item.value();
  Flow flow = FlowOf(item, assessment);
  flow.codes = HoldsCodes(item);
  flow.last_axis = value.shape().empty() ? 1 : value.shape().back();
  edges_.Add(item, assessment, flow);
  OpRecord& own = record();
  own.tainted = own.tainted || flow.Wrong();
  const bool compared = (item.pair.Paired() || evidence().alone) && assessment.state != State::kNotCompared;
  if (value.role == Role::kOutput) {
    seen_output_ = seen_output_ || compared;
    if (op().phase == Phase::kBackward) last_gradient_ = received_;
    seen_choice_ = seen_choice_ || (item.Discrete() && own.input_error > 0);
    if (const Metrics* metrics = item.difference.metrics; metrics != nullptr && IsTipped(assessment) && item.Discrete())
      moved_share_ =
          std::max(moved_share_, static_cast<double>(metrics->differing) * static_cast<double>(flow.last_axis) /
                                     static_cast<double>(metrics->elements));
    if (assessment.reason == Reason::kCloseCall && coarse_choice_ == kNoIndex && item.Discrete()) {
      const MeasuredPair scores(runs_, runs_.pairing.ValuesOf(pair())[0]);
      if (scores.Gradual() && IsCoarse(scores)) coarse_choice_ = item.index;
    }
    if (compared && assessment.state == State::kRounding && item.Gradual() && IsEnd(item)) AccountForEnd(item, flow);
    return;
  }
  if (op().IsUnwritten(value)) return;
  if (item.Gradual()) TakeIn(item);
  // A tensor that was not compared, or that holds codes, has the error that was handed on to it.
  const bool measured = compared && (assessment.state != State::kIgnored || assessment.reason == Reason::kAfterIgnored);
  if (compiled() && flow.compared && (!measured || item.Discrete())) {
    own.input_error = std::fmax(own.input_error, flow.error);
  } else if (measured) {
    own.input_error = std::fmax(own.input_error, item.Discrete() ? 0 : item.difference.error);
  }
  opaque_ = opaque_ || (!compiled() && assessment.reason == Reason::kOtherForm);
  received_.Join(flow);
  own.level = std::max(received_.level, std::min(received_.error, limits::kLargestLevel));
  own.floor = received_.floor;
  if (value.role == Role::kInput) inputs_.push_back(std::move(flow));
}

Assessment Walk::Accept(const MeasuredPair& item, const LimitCheck& check, Reason reason) {
  accepted_ = true;
  if (!Before().fault && (!RowsMoved(item) || item.difference.metrics == nullptr))
    expectation_.Accept(op_, item.difference);
  return check.As(State::kRounding, reason);
}

Assessment Walk::Tip(const LimitCheck& check, Moved moved, Reason reason) {
  same_as_ = nullptr;
  moved_ = moved;
  tipped_ = tipped_ || reason == Reason::kCloseCall;
  if (reason == Reason::kCloseCall) routed_ = routed_ && AmongExperts(runs_.target, op());
  return check.As(State::kRounding, reason);
}

Assessment Walk::Follow(Moved moved) {
  received_.moved = std::max(received_.moved, moved);
  return {.state = State::kRounding, .reason = Reason::kAfterCloseCall};
}

Assessment Walk::CarryOver(const LimitCheck& check) {
  tipped_ = tipped_ || IsTipped(*history_.taint);
  return IsTipped(*history_.taint) ? Tip(check, Moved::kAll) : check.As(*history_.taint);
}

void Walk::Suspect(const MeasuredPair& argument) {
  if (suspect_ == nullptr) suspect_ = &argument.pair;
}

}  // namespace opdiff
