#include "diagnose/blame/graph_judge.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/blame/judges.h"
#include "diagnose/rounding.h"
#include "match/op_type.h"

namespace opdiff {
namespace {

using Kind = Difference::Kind;

bool IsByte(const Value& value) { return value.dtype() == DType::kInt8 || value.dtype() == DType::kUInt8; }

// Whether the assessment tells how far off the tensor is.
bool Tells(const Item& item, const Assessment& assessment) {
  return item.pair.Whole() && item.kind() != Kind::kSkipped && assessment.reason != Reason::kOtherForm &&
         assessment.reason != Reason::kUnwritten;
}

}  // namespace

GraphJudge::GraphJudge(Ledger& ledger, const Excuses& excuses)
    : ledger_(ledger),
      excuses_(excuses),
      runs_(ledger.runs()),
      floor_(Floor(ledger.evidence().precision)),
      flows_(runs_.target.value_count()),
      makers_(runs_.target.value_count()) {}

void GraphJudge::Approach(const Item& item) {
  if (op_ != ledger_.index()) {
    op_ = ledger_.index();
    response_ = ResponseOf(ledger_.op());
    inputs_.clear();
    received_ = {};
  }
  const Value& value = item.value();
  const bool has_edge = value.producer < value.id;
  arriving_ = value.role == Role::kOutput ? received_ : has_edge ? flows_[value.producer] : Flow{};
  // An output has an edge if its operator only hands on what another one made.
  if (value.role == Role::kOutput && has_edge) arriving_.Join(flows_[value.producer]);
  if (value.role == Role::kOutput && response_ == Response::kQuantizing && !inputs_.empty() &&
      ledger_.evidence().quantizing_graph) {
    arriving_.level = std::max(arriving_.level, QuantizationNoise(inputs_[0]));
  }
  ledger_.Follow(arriving_.spoiled, arriving_.compared ? arriving_.error : kUnknown, arriving_.finite);
}

void GraphJudge::Leave(const Item& item, const Assessment& assessment) {
  const Value& value = item.value();
  if (!value.IsTensor()) return;
  const bool is_output = value.role == Role::kOutput;
  Flow flow = arriving_;
  if (Tells(item, assessment)) {
    const double error = item.kind() == Kind::kNumeric && !item.Discrete() ? item.difference.error : 0;
    const bool sound = IsSound(assessment) || (assessment.reason == Reason::kByUser && !ledger_.taint());
    flow = {.error = item.Discrete() ? flow.error : error, .level = flow.level, .compared = true};
    if (!sound) flow.spoiled = Consequence(assessment);
    flow.recovered = sound;
    flow.bounded = sound || item.Gradual();
    if (sound && item.kind() != Kind::kIdentical) flow.spoiled = arriving_.spoiled;
    if (sound && !flow.spoiled) flow.level = std::max(flow.level, std::min(error, kLargestBaseline));
    flow.finite = item.kind() != Kind::kNonFinite;
    flow.rms = item.Discrete() ? 0 : GoldenRms(item.pair, item.difference);
    if (flow.rms > 0 && item.difference.metrics != nullptr)
      flow.crest = item.difference.metrics->golden_magnitude / flow.rms;
  } else if (is_output) {
    if (assessment.state == State::kFaulty) flow.Join({.spoiled = Consequence(assessment)});
    const bool overflows = ledger_.evidence().OverflowOf(item.index).elements > 0;
    flow.finite = flow.finite && ledger_.evidence().OverflowOf(item.index).nonfinite == 0;
    // An operator without inputs computes nothing.
    if (!inputs_.empty()) flow.Join({.unchecked = {value.op}, .overflow = overflows ? &item.pair : nullptr});
  }
  flow.codes = HoldsCodes(item);
  flow.last_axis = value.shape().empty() ? 1 : value.shape().back();
  if (is_output) {
    unknown_.Join({.spoiled = flow.spoiled, .level = flow.level, .recovered = flow.recovered});
    makers_[value.id] = value.op;
    flows_[value.id] = std::move(flow);
    return;
  }
  received_.Join(flow);
  if (value.role == Role::kInput) inputs_.push_back(std::move(flow));
}

bool GraphJudge::HoldsCodes(const Item& item) const {
  const Value& value = item.value();
  if (!IsByte(value) && value.dtype() != DType::kInt32) return false;
  if (value.role != Role::kOutput) return arriving_.codes;
  return response_ == Response::kQuantizing || (arriving_.codes && (IsByte(value) || response_ == Response::kProduct));
}

std::optional<Assessment> GraphJudge::JudgeOverflow(const Item& item) {
  const Overflow overflow = ledger_.evidence().OverflowOf(item.index);
  if (overflow.elements == 0 || !arriving_.finite || inputs_.empty()) return std::nullopt;
  // Without a golden, the largest value may be meant, and a further output may be scratch memory.
  const bool measured = item.difference.metrics != nullptr;
  if (!measured && (overflow.nonfinite == 0 || item.value().slot != "0")) return std::nullopt;
  const bool after_fault = arriving_.Wrong() && arriving_.spoiled->state == State::kInherited;
  if (after_fault) return measured ? arriving_.spoiled : std::nullopt;
  const double expected = measured ? GaugeOf(item, arriving_, 0).expected : kUnknown;
  return arriving_.overflow != nullptr ? Convict(item, arriving_, Cause::kKernel, expected, op_)
                                       : ReportOverflow(item, expected);
}

Assessment GraphJudge::Judge(const Item& item) {
  if (item.value().role == Role::kParameter) return JudgeConstant(item);
  return item.value().role == Role::kInput ? JudgeArriving(item) : JudgeResult(item);
}

// A compiler folds other constants into a weight and keeps its name, so only the output can convict it.
Assessment GraphJudge::JudgeConstant(const Item& item) {
  const Gauge gauge = ledger_.expectation().OfWeight(item.pair, item.difference);
  if (item.Gradual() && gauge.Within()) return {gauge.expected, State::kRounding};
  arriving_.odd_constant = &item.pair;
  return {gauge.expected, State::kIgnored, Reason::kOtherForm};
}

Assessment GraphJudge::JudgeArriving(const Item& item) {
  const uint32_t producer = item.value().producer;
  const bool has_edge = producer < item.value().id;
  if (!has_edge && !KnowsAllEdges(runs_.target) && ledger_.seen_output()) arriving_ = unknown_;
  const Gauge gauge = GaugeOf(item, arriving_, 0);
  if (WithinRounding(item, arriving_, gauge)) return ledger_.Accept(item, gauge.expected);
  if (arriving_.spoiled) return Expecting(*arriving_.spoiled, gauge.expected);
  if (const auto seen = ledger_.SeenBefore(item, gauge.expected)) return *seen;
  if (!has_edge || (!arriving_.compared && arriving_.unchecked.empty())) {
    return ledger_.Report(item, Cause::kInputData, gauge.expected);
  }
  // If it was right when it was made, something wrote over it.
  if (arriving_.unchecked.empty()) return ledger_.Report(item, Cause::kUndumpedCode, gauge.expected);
  return Convict(item, arriving_, Cause::kKernel, gauge.expected, makers_[producer]);
}

Assessment GraphJudge::JudgeResult(const Item& item) {
  const Evidence& evidence = ledger_.evidence();
  const double rms = GoldenRms(item.pair, item.difference);
  const double passed_on = PassedOnError(response_, inputs_, evidence.gains[op_], floor_, rms);
  const Gauge gauge = GaugeOf(item, arriving_, rms > 0 && !arriving_.Wrong() ? passed_on / rms : 0);
  const Replay* replay = evidence.ReplayOf(item.index);
  const bool random = ledger_.nature().random && !Contains(ledger_.nature().type, "dropout");
  const Cause cause = random ? Cause::kRandomness : inputs_.empty() && !replay ? Cause::kInputData : Cause::kKernel;
  if (replay != nullptr && replay->Failed()) return Convict(item, arriving_, cause, gauge.expected, op_);
  if (WithinRounding(item, arriving_, gauge)) return ledger_.Accept(item, gauge.expected);
  const bool stands_alone = replay == nullptr && OutgrowsInputs(gauge, rms > 0 ? passed_on / rms : kUnknown);
  if (const auto inherited = ledger_.FromInputs(item, gauge.expected); inherited && !stands_alone) return *inherited;

  const Metrics* metrics = item.difference.metrics;
  if (item.Gradual() && rms == 0 && metrics != nullptr &&
      metrics->distance <= 3 * passed_on * std::sqrt(static_cast<double>(metrics->elements))) {
    return {gauge.expected, State::kRounding, Reason::kZeroInTheory};
  }
  if (replay != nullptr && item.Gradual()) return ledger_.Accept(item, gauge.expected, Reason::kReplayed);
  const bool tipped = item.kind() == Kind::kSize ? arriving_.error > 0 && (response_ == Response::kSelecting || replay)
                      : replay != nullptr        ? item.kind() == Kind::kNumeric
                                                 : item.Discrete() && !HoldsCodes(item) && excuses_.CloseCall(item);
  if (tipped && !random) return ledger_.Taint({gauge.expected, State::kRounding, Reason::kCloseCall});
  return Convict(item, arriving_, cause, gauge.expected, op_);
}

// A norm can bring back an error that a few large elements hid. A sum or a product cannot, though it may magnify a
// fault more than it does noise.
bool GraphJudge::OutgrowsInputs(const Gauge& gauge, double passed_on) const {
  constexpr double kMostGrowth = 30;
  if (response_ != Response::kAdditive && response_ != Response::kProduct) return false;
  if (!arriving_.bounded || !arriving_.unchecked.empty() || std::isnan(passed_on)) return false;
  if (!arriving_.Wrong() && passed_on > 0) return gauge.error > 3 * gauge.expected;
  return std::isfinite(gauge.error) &&
         gauge.error > kMostGrowth * std::max({arriving_.error, passed_on, gauge.expected / 3});
}

Gauge GraphJudge::GaugeOf(const Item& item, const Flow& from, double baseline) const {
  Allowance allowance{.several_operators = item.value().role != Role::kOutput || !from.unchecked.empty(),
                      .input_error = from.Wrong() ? 0 : from.error,
                      .baseline = std::max(from.level, std::min(baseline, kLargestBaseline))};
  // The steps of quantization are fine, and their noise is in the level already.
  const bool steps = ledger_.nature().steps && !Contains(ledger_.nature().type, "quant");
  if (steps && item.value().role == Role::kOutput && !item.Discrete()) allowance.jumps = kSeenGate;
  return ledger_.expectation().OfActivation(op_, item.pair, item.difference, allowance);
}

bool GraphJudge::WithinRounding(const Item& item, const Flow& from, const Gauge& gauge) const {
  if (item.Gradual()) return gauge.Within();
  if (item.kind() != Kind::kNumeric || !HoldsCodes(item)) return false;
  // However small an error is, it can move a code by one.
  const Metrics* metrics = item.difference.metrics;
  const bool by_one = metrics != nullptr && metrics->max_absolute_error <= 1 && (from.error > 0 || floor_ > 0) &&
                      metrics->differing <= 2 + metrics->elements / 4;
  return by_one || gauge.error <= gauge.expected;
}

Assessment GraphJudge::Convict(const Item& item, const Flow& from, Cause cause, double expected, size_t culprit) {
  if (from.overflow != nullptr) {
    const Item first(runs_, *from.overflow);
    ledger_.Revise(first, ReportOverflow(first, kUnknown));
    return {expected, State::kInherited};
  }
  if (from.odd_constant != nullptr && ledger_.evidence().ReplayOf(item.index) == nullptr) {
    const Item constant(runs_, *from.odd_constant);
    const double limit = ledger_.expectation().OfWeight(constant.pair, constant.difference).expected;
    // Several branches may show it.
    if (reported_.insert(from.odd_constant).second)
      ledger_.Revise(constant, ledger_.Report(constant, Cause::kWeight, limit, constant.value().op));
    return {expected, State::kInherited};
  }
  if (!from.Wrong()) ledger_.Follow(std::nullopt, ledger_.record().input_error, from.finite);
  const Assessment assessment = ledger_.Report(item, cause, expected, culprit);
  if (assessment.state != State::kFaulty || cause != Cause::kKernel || ledger_.last_finding().replay) return assessment;
  for (const uint32_t op : from.unchecked) {
    if (op != culprit) ledger_.last_finding().unchecked.emplace_back(runs_.target.ops[op].name);
  }
  return assessment;
}

Assessment GraphJudge::ReportOverflow(const Item& item, double expected) {
  const Assessment assessment = ledger_.Report(item, Cause::kKernel, expected, item.value().op);
  if (assessment.state != State::kFaulty) return assessment;
  const Overflow overflow = ledger_.evidence().OverflowOf(item.index);
  Finding& finding = ledger_.last_finding();
  finding.overflows = true;
  finding.pattern = Pattern::kNonFinite;
  finding.replay.reset();
  finding.particulars = Format("overflows float16: {} of {} {} {}", Grouped(overflow.elements),
                               Counted(item.value().elements(), "element"), overflow.elements == 1 ? "is" : "are",
                               overflow.nonfinite == 0                   ? "stuck at 65504"
                               : overflow.nonfinite == overflow.elements ? "infinite or NaN"
                                                                         : "infinite, NaN or stuck at 65504");
  if (overflow.golden_magnitude > 0)
    finding.particulars += Format(", where the golden reaches {:.6g}", overflow.golden_magnitude);
  return assessment;
}

}  // namespace opdiff
