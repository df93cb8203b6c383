#include "judge/edges.h"

#include <algorithm>

#include "base/limits.h"
#include "diagnose/difference.h"
#include "judge/limits.h"
#include "run/operators.h"
#include "run/saved.h"

namespace opdiff {
namespace {

bool KeepsOrder(const Run& run) {
  return run.saved &&
         std::ranges::any_of(run.saved->entries, [](const auto& entry) { return entry.sequence != kNoIndex; });
}

}  // namespace

SavedOrder::SavedOrder(const MeasuredRuns& runs)
    : runs_(runs), follows_golden_(runs.target.saved && !KeepsOrder(runs.target) && KeepsOrder(runs.golden)) {}

std::optional<Assessment> SavedOrder::Enter(size_t op) {
  constexpr std::string_view kDigits = "0123456789";
  entered_.clear();
  is_tensor_ = true;
  if (!runs_.target.saved) return in_sequence_;  // A dump of values that were saved by hand is one sequence.
  const SavedTensors& saved = *runs_.target.saved;
  const bool checkpoint = saved.checkpoint || (runs_.golden.saved && runs_.golden.saved->checkpoint);
  // A loss may follow from the tensors before it, but no tensor follows from a loss.
  is_tensor_ = !checkpoint && saved.entries[op].is_tensor && runs_.target.ops[op].values[0].elements() > 1;
  if (checkpoint) return std::nullopt;

  const Operator* golden = runs_.pairing.ops[op].golden;
  const uint32_t sequence = follows_golden_ && golden != nullptr
                                ? runs_.golden.saved->entries[golden->values[0].op].sequence
                                : saved.entries[op].sequence;
  if (sequence != sequence_ || sequence == kNoIndex) in_sequence_.reset();
  sequence_ = sequence;
  std::optional<Assessment> inherited = in_sequence_;
  const std::string_view name = runs_.target.ops[op].name;
  for (size_t start = name.find_first_of(kDigits); start < name.size() && entered_.size() < kMaxNesting;) {
    const size_t end = name.find_first_not_of(kDigits, start);
    const int64_t number = ParseCount(name.substr(start, end - start)).value_or(0);
    Series& series = *entered_.emplace_back(&series_[name.substr(0, start)]);
    if (number < series.number) series = {number};
    if (number > series.number) series = {number, series.current || series.right ? series.current : series.before};
    if (!inherited) inherited = series.before;
    start = name.find_first_of(kDigits, end);
  }
  return inherited;
}

void SavedOrder::Leave(const std::optional<Assessment>& passed_on, bool right) {
  if (!is_tensor_) return;
  // Within a numbered block, a right tensor may lie on a parallel branch, as k_proj beside a wrong q_proj.
  const bool beside_wrong =
      std::ranges::any_of(entered_, [](const Series* series) { return series->current.has_value(); });
  if (passed_on || (right && !beside_wrong)) in_sequence_ = passed_on;
  for (Series* series : entered_) {
    if (passed_on) series->current = passed_on;
    series->right = series->right || right;
  }
}

Edges::Edges(const MeasuredRuns& runs, const Evidence& evidence)
    : runs_(runs),
      run_floor_(Floor(evidence.precision)),
      quantized_(evidence.quantization_noise > 0),
      has_tree_(HasModuleTree(runs.target)),
      golden_paired_(PairedInGolden(runs.pairing, runs.golden, PairReason::kFused)) {
  if (runs.target.saved_by_hand) order_.emplace(runs);
  if (runs.target.compiled) flow_by_id_.resize(runs.target.value_count());
  const auto has_edge = [](const ValuePair& pair) {
    return pair.target != nullptr && pair.target->producer != kNoIndex;
  };
  if (std::ranges::any_of(runs.pairing.values, has_edge)) pair_by_id_.resize(runs.target.value_count(), kNoIndex);
}

bool Edges::Scoped() const {
  return has_tree_ && runs_.measurements.basis == Detail::kElements && runs_.target.ops[op_].phase == Phase::kForward;
}

Flow& Edges::Scope(uint32_t module) const {
  const auto [found, is_new] = scopes_.try_emplace(module);
  if (!is_new || module == kNoIndex) return found->second;
  for (const ValuePair& pair : runs_.pairing.ValuesOf(runs_.pairing.ops[module])) {
    for (const Value* side : {pair.target, pair.golden}) {
      if (side != nullptr) found->second.floor = std::max(found->second.floor, Floor(side->dtype()));
    }
  }
  return found->second;
}

void Edges::Enter(size_t op) {
  if (op_ != op) scopes_.erase(static_cast<uint32_t>(op_));
  op_ = op;
  if (order_) from_order_ = order_->Enter(op);
  const OpPair& pair = runs_.pairing.ops[op];
  has_calls_ = has_calls_ || pair.target->kind == OpKind::kCall;
  if (!pair.Paired()) return Magnify(*pair.target);
  // The first pair after an eager form is its end, and the next may be the first to show its result.
  if (++paired_since_ > 2) magnification_ = 0;
  const auto last = static_cast<size_t>(pair.golden - runs_.golden.ops.data());
  for (size_t at = last; at-- > last - std::min(last, limits::kNearOperators) && !golden_paired_[at];)
    Magnify(runs_.golden.ops[at]);
}

// The softmax of an eager attention magnifies an error by the size of its scores, and fake quantization adds its steps.
void Edges::Magnify(const Operator& unpaired) {
  const Value* input = FirstTensor(unpaired, Role::kInput);
  if (input == nullptr || unpaired.kind != OpKind::kCall) return;
  const double factor = unpaired.traits->propagation == Propagation::kExponential
                            ? input->statistics[kMax].Number().value_or(0) / limits::kCrest
                        : quantized_ && unpaired.Has(Trait::kSteps) ? limits::kGrossGrowth
                                                                    : 0;
  if (!(factor > 1)) return;
  magnification_ = std::max(magnification_, factor);
  paired_since_ = 0;
}

const Edges::Known* Edges::Find(const MeasuredPair& item) const {
  if (by_content_.empty() || !item.pair.Paired() || item.kind() == Difference::Kind::kIdentical) return nullptr;
  const auto found = by_content_.find(item.Content());
  return found == by_content_.end() ? nullptr : &found->second;
}

uint32_t Edges::ProducerOf(const Value& value) const {
  return value.producer < value.id ? pair_by_id_[value.producer] : kNoIndex;
}

// The edge counts if the golden has it too. A kernel that was not recorded may have filled that memory since.
std::optional<Flow> Edges::ThroughView(const MeasuredPair& item) const {
  const uint32_t producer = ProducerOf(item.value());
  if (producer == kNoIndex || !runs_.pairing.values[producer].Paired()) return std::nullopt;
  const MeasuredPair whole(runs_, runs_.pairing.values[producer]);
  const Known* known = Find(whole);
  if (known == nullptr || !item.Gradual() || !whole.Gradual() || item.pair.golden->producer != whole.pair.golden->id ||
      item.difference.metrics == nullptr || whole.difference.metrics == nullptr ||
      item.difference.metrics->golden_magnitude > whole.difference.metrics->golden_magnitude * (1 + run_floor_))
    return std::nullopt;
  Flow flow = known->flow;
  // A part may be just the worst row, and a cast may have passed through any type of the module.
  const bool is_part = item.value().elements() < whole.value().elements();
  const Flow around = Around(false);
  flow.Join({.recovered = true,
             .level = is_part ? std::min(flow.worst, around.level) : 0,
             .source = producer,
             .floor = around.floor});
  return flow;
}

Flow Edges::Into(const MeasuredPair& item) const {
  const Value& value = item.value();
  if (order_ && !from_order_) return {};
  if (order_)
    return {
        .fault = from_order_, .error = last_wrong_.error, .bounded = last_wrong_.bounded, .finite = last_wrong_.finite};
  if (!runs_.target.compiled) {
    if (item.kind() == Difference::Kind::kIdentical || !item.pair.Paired()) return {};
    const Known* known = Find(item);
    if (known != nullptr) return known->flow;
    const std::optional<Flow> viewed = ThroughView(item);
    return viewed ? *viewed : Around(false);
  }
  if (value.producer < value.id) return flow_by_id_[value.producer];
  return value.role == Role::kInput && !runs_.target.lists_all_nodes ? run_ : Flow{};
}

Flow Edges::Around(bool innermost) const {
  Flow around = run_;
  if (!Scoped()) {
    around.floor = run_floor_;
    return around;
  }
  // A fault may leave a module unseen, as through a cache. To inherit it never makes a run pass.
  if (around.fault && around.fault->state != State::kInherited) around.fault.reset();
  around.moved = std::min(around.moved, Moved::kRows);
  around.moved_error = 0;
  const Operator& op = runs_.target.ops[op_];
  uint32_t module = op.kind == OpKind::kModule ? static_cast<uint32_t>(op_) : op.parent;
  around.Join(Scope(module));
  for (; !innermost && module != kNoIndex; module = runs_.target.ops[module].parent)
    around.Join(Scope(runs_.target.ops[module].parent));
  // A module's record follows those of its calls, so its inputs are yet to be judged.
  for (const ValuePair& pair : module != kNoIndex && module != op_ ? runs_.pairing.ValuesOf(runs_.pairing.ops[module])
                                                                   : std::span<const ValuePair>()) {
    const MeasuredPair input(runs_, pair);
    if (input.Gradual() && input.value().role == Role::kInput)
      around.Join({.recovered = true,
                   .level = std::min(run_.moved == Moved::kNothing ? input.difference.error : input.TypicalError(),
                                     limits::kLargestLevel),
                   .source = input.index});
  }
  // Where calls are dumped, one of them shows how indices pick a float's rows.
  if (has_calls_ && around.moved == Moved::kIndices) around.moved = Moved::kRows;
  return around;
}

void Edges::Taint(const Flow& flow) {
  run_.Join({.fault = flow.fault,
             .recovered = flow.recovered,
             .moved = flow.moved,
             .moved_error = flow.moved_error,
             .finite = flow.finite});
}

void Edges::Add(const MeasuredPair& item, const Assessment& assessment, const Flow& flow) {
  const Value& value = item.value();
  const bool is_output = value.role == Role::kOutput;
  if (order_ && flow.Wrong()) last_wrong_ = flow;
  if (order_) return order_->Leave(flow.Wrong() ? flow.fault : std::nullopt, flow.recovered && HoldsFloats(value));
  if (!pair_by_id_.empty()) pair_by_id_[value.id] = item.index;
  const bool notable = flow.Wrong() || (assessment.reason != Reason::kNone && assessment.state != State::kIgnored);
  const bool by_elements = runs_.measurements.basis == Detail::kElements && !runs_.target.compiled;
  // A guess that proves wrong says nothing of that tensor where it is surely paired.
  const bool refuted = assessment.reason == Reason::kOtherForm && runs_.pairing.ops[op_].reason == PairReason::kValues;
  if (item.pair.Paired() && item.kind() > Difference::Kind::kIdentical && (notable || by_elements) && !refuted)
    by_content_[item.Content()] = {assessment, flow};
  if (runs_.target.compiled) {
    if (!is_output) return;
    run_.Join({.fault = flow.fault, .recovered = flow.recovered, .moved = flow.moved, .level = flow.level});
    flow_by_id_[value.id] = flow;
    return;
  }
  // What is merely unwritten, or in another form, spoils nothing but what is computed from it.
  const bool lasts =
      flow.Wrong() && (flow.fault->state == State::kInherited || flow.fault->reason == Reason::kAfterIgnored);
  if (lasts || flow.moved != Moved::kNothing)
    Taint(lasts ? flow
                : Flow{.moved = flow.moved,
                       .moved_error = IsBroad(value) ? std::min(flow.moved_error, limits::kRuined) : 0});
  if (!Scoped() || (flow.Wrong() && !lasts)) return;
  Flow made = flow;
  made.level = std::min(made.level, limits::kLargestLevel);
  made.drift = 0;
  if (!lasts) made.fault.reset();
  Scope(runs_.target.ops[op_].parent).Join(made);
}

}  // namespace opdiff
