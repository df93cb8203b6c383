#include "diagnose/blame/ledger.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "diagnose/finding.h"
#include "diagnose/rounding.h"
#include "match/op_type.h"

namespace opdiff {
namespace {

using Kind = Difference::Kind;

// What another rank delivers brings that rank's rounding, of which one run knows nothing. Such a finding is left for
// BlameAcrossRanks to settle; meanwhile its value passes, and what follows is judged against it.
bool MayBringRounding(const Finding& finding, const Evidence& evidence) {
  // Where communications are not recorded, a later stage of a pipeline shows only as a rank with inexact inputs.
  const bool enters = finding.cause == Cause::kInputData && finding.run.rank > 0;
  return finding.run.rank && (finding.communicates || enters) && finding.cause != Cause::kTolerance &&
         !finding.replay && finding.error <= std::min(kLargestBaseline, kLongestCreep * Floor(evidence.precision));
}

}  // namespace

Assessment Consequence(const Assessment& cause) {
  if (cause.state == State::kFaulty) return {.state = State::kInherited};
  Assessment consequence{.state = cause.state, .reason = cause.reason};
  if (cause.reason == Reason::kByUser) consequence.reason = Reason::kAfterIgnored;
  if (cause.reason == Reason::kCloseCall) consequence.reason = Reason::kAfterCloseCall;
  if (cause.reason == Reason::kReplayed) consequence.reason = Reason::kSeenBefore;
  return consequence;
}

bool IsSound(const Assessment& assessment) {
  const Reason reason = assessment.reason;
  const bool excused = reason == Reason::kCloseCall || reason == Reason::kAfterCloseCall || reason == Reason::kAbsorbed;
  return assessment.state == State::kIdentical || (assessment.state == State::kRounding && !excused);
}

Item::Item(const MeasuredRuns& runs, const ValuePair& values)
    : pair(values),
      index(runs.pairing.IndexOf(values)),
      difference(DifferenceOf(runs.pairing, runs.measurements, index)) {}

bool Item::Discrete() const { return IsDiscrete(pair, difference); }

uint64_t Item::Identity() const {
  const uint64_t error_bits = std::bit_cast<uint32_t>(static_cast<float>(difference.error));
  return (error_bits << 32) + 8 * value().elements() + static_cast<uint64_t>(kind());
}

Ledger::Ledger(const MeasuredRuns& runs, const History& history, Diagnosis& diagnosis)
    : runs_(runs),
      history_(history),
      diagnosis_(diagnosis),
      expectation_(runs, diagnosis.evidence, history),
      lineage_(runs, diagnosis),
      records_(runs.target.ops.size()),
      forward_(ForwardRecords(runs.target)) {
  if (runs.target.saved) order_.emplace(runs);
  const std::vector<Operator>& ops = runs.target.ops;
  const bool has_tree = HasModuleTree(runs.target);
  for (size_t index = 0; index < ops.size(); ++index) {
    has_calls_ = has_calls_ || ops[index].kind == OpKind::kCall;
    if (ops[index].parent != kNoIndex) records_[ops[index].parent].encloses = true;
    // Without the tree, only a module with weights of its own is likely to be a leaf.
    if (!has_tree && index > 0 && ops[index].kind == OpKind::kModule && ops[index].phase == Phase::kForward) {
      records_[index].encloses =
          FirstTensor(ops[index], Role::kParameter) == nullptr || ops[index - 1].kind == OpKind::kCall;
    }
  }
  for (size_t index = 0; index < ops.size(); ++index) {
    if (ops[index].phase == Phase::kBackward && forward_[index] != kNoIndex)
      records_[index].encloses = records_[forward_[index]].encloses;
  }
}

void Ledger::Enter(size_t op) {
  op_ = op;
  nature_ = &natures_.Of(runs_.target.ops[op]);
  suspect_ = nullptr;
  if (order_) taint_ = order_->Enter(op);
}

void Ledger::Record(const Item& item, const Assessment& assessment) {
  diagnosis_.values[item.index] = assessment;
  if (!item.pair.Whole() || !item.pair.HasTensor() || assessment.state == State::kNotCompared) return;
  const bool sound =
      IsSound(assessment) || (assessment.reason == Reason::kByUser && item.difference.error <= expectation_.Level() &&
                              item.kind() <= Kind::kNumeric);
  if (assessment.reason == Reason::kByUser) ignored_kinds_.set(static_cast<size_t>(item.kind()));
  const bool usual = sound && item.difference.error <= expectation_.Level();
  if (!sound || (assessment.reason != Reason::kNone && assessment.state != State::kIgnored))
    notable_[item.Identity()] = assessment;
  OpRecord& record = records_[op_];
  if (item.value().role == Role::kOutput) {
    seen_output_ = true;
    seen_choice_ = seen_choice_ || (item.Discrete() && record.input_error > 0);
    if (sound && (usual || (record.cleared && !record.encloses))) lineage_.Clear(item);
    // Saved tensors are taken for a chain, so an error that one of them lacks cannot reach the next.
    if (op().kind == OpKind::kSaved && usual) taint_.reset();
    if (order_) order_->Leave(sound ? std::nullopt : taint_, usual && HoldsFloats(item.value()));
  } else if (!nature().IsUnwritten(op(), item.value())) {
    const bool ignored = assessment.state == State::kIgnored;
    if (!sound && !(ignored && record.spoiled)) record.spoiled = Consequence(assessment);
    record.finite = record.finite && item.kind() != Kind::kNonFinite;
    if (!ignored || assessment.reason == Reason::kAfterIgnored)
      record.input_error = std::fmax(record.input_error, item.Discrete() ? 0 : item.difference.error);
    record.pristine = record.pristine && usual;
    record.cleared = record.cleared && (usual || (sound && lineage_.ClearedSource(item) != nullptr));
  }
}

void Ledger::Follow(const std::optional<Assessment>& spoiled, double input_error, bool finite) {
  taint_ = spoiled;
  records_[op_] = {input_error, spoiled, !spoiled, finite, false, records_[op_].blamed, !spoiled};
}

History Ledger::Close() const {
  if (runs_.target.has_edges || order_) return {};  // Neither has a state from one run to the next.
  const bool faulty_before = history_.taint && history_.taint->state == State::kInherited;
  return {std::max(history_.baseline, expectation_.baseline()), taint_ && !faulty_before ? taint_ : history_.taint};
}

const OpRecord* Ledger::forward_record() const {
  return forward_[op_] == kNoIndex || forward_[op_] == op_ ? nullptr : &records_[forward_[op_]];
}

bool Ledger::Accounts(const std::optional<Assessment>& cause, const Item& item) const {
  if (!cause || cause->state == State::kInherited) return cause.has_value();
  if (item.kind() == Kind::kNonFinite)
    return !record().finite || cause->reason == Reason::kUnwritten || cause->reason == Reason::kUnused;
  // An ignored operator's error passes through others, but they do not multiply it.
  constexpr double kMostGrowth = 10;
  const bool measured = cause->reason == Reason::kAfterIgnored && item.Gradual() &&
                        item.value().role == Role::kOutput && !record().encloses && record().finite &&
                        op().phase == Phase::kForward;
  return cause->reason != Reason::kOtherForm &&
         !(measured && item.difference.error > kMostGrowth * (record().input_error + expectation_.Level()));
}

std::optional<Assessment> Ledger::FromInputs(const Item& item, double expected) const {
  return Accounts(record().spoiled, item) ? std::optional(Expecting(*record().spoiled, expected)) : std::nullopt;
}

std::optional<Assessment> Ledger::FromTaint(const Item& item, double expected) const {
  return Accounts(taint_, item) ? std::optional(Expecting(*taint_, expected)) : std::nullopt;
}

std::optional<Assessment> Ledger::SeenBefore(const Item& item, double expected) const {
  const auto found = notable_.find(item.Identity());
  return found == notable_.end() ? std::nullopt : std::optional(Expecting(Consequence(found->second), expected));
}

Assessment Ledger::Accept(const Item& item, double expected, Reason reason) {
  // After a fault the baseline stands still, or a second fault could hide under the first.
  if (!taint_ || taint_->reason == Reason::kAfterCloseCall) expectation_.Accept(op_, item.difference);
  return {expected, State::kRounding, reason};
}

Assessment Ledger::Taint(const Assessment& cause) {
  if ((order_ || !independent()) && (!taint_ || cause.state == State::kFaulty)) taint_ = Consequence(cause);
  return cause;
}

Assessment Ledger::Report(const Item& item, Cause cause, double expected, size_t culprit) {
  if (culprit == SIZE_MAX) culprit = op_;
  if (records_[culprit].blamed && cause != Cause::kWeight && op().kind != OpKind::kSaved)
    return {expected, State::kInherited};
  const bool misshapen = item.kind() == Kind::kSize || item.kind() == Kind::kType;
  if (misshapen && cause != Cause::kWeight && cause != Cause::kInputData) cause = Cause::kShape;
  Finding& finding =
      diagnosis_.findings.emplace_back(MakeFinding(runs_, runs_.pairing.ops[culprit], item.index, cause));
  finding.has_calls = has_calls_;
  finding.expected_error = item.Discrete() ? 0 : expected;
  // What a receive delivers shows only in the input of its first user.
  constexpr size_t kNear = 4;
  const bool may_be_received =
      cause == Cause::kInputData || (cause == Cause::kUndumpedCode && item.value().role == Role::kInput);
  for (size_t at = may_be_received ? op_ - std::min(op_, kNear) : op_; at <= op_; ++at) {
    finding.communicates = finding.communicates || natures_.Of(runs_.target.ops[at]).communicates;
  }
  if (item.value().role == Role::kOutput && item.value().op == op_) {
    finding.input_error = record().input_error;
    finding.inputs_inherit = record().spoiled || (taint_ && !record().cleared);
  }
  if (const Replay* replay = evidence().ReplayOf(item.index); replay != nullptr && replay->Failed())
    finding.replay = *replay;
  if (item.Gradual() && !runs_.target.sharding && MayBringRounding(finding, evidence())) return Accept(item, expected);
  const Assessment faulty{finding.expected_error, State::kFaulty};
  for (size_t at = op_; at != kNoIndex; at = runs_.target.ops[at].parent) {
    records_[at].blamed = true;
    records_[at].spoiled = Consequence(faulty);
  }
  return Taint(faulty);
}

void Ledger::Suspect(const Item& argument) {
  if (suspect_ == nullptr) suspect_ = &argument.pair;
}

void Ledger::ReportSuspect() {
  const Item argument(runs_, *suspect_);
  diagnosis_.values[argument.index] = Report(argument, Cause::kArgument, kUnknown);
}

}  // namespace opdiff
