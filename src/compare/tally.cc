#include "compare/tally.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/format.h"
#include "base/text.h"

namespace opdiff {
namespace {

bool WasCompared(State state) { return state <= State::kInherited; }

std::string FirstNames(const Run& run) {
  std::vector<std::string> names;
  for (size_t i = 0; i < std::min<size_t>(run.ops.size(), 3); ++i) names.emplace_back(run.ops[i].name);
  return Listed(names);
}

// The last operators of each side that have a partner.
struct Reach {
  uint32_t target = kNoIndex;
  uint32_t golden = 0;
  uint32_t target_unpaired = 0;  // The last operators with a tensor that has no partner.
  uint32_t golden_unpaired = 0;
};

// By OpKind. A dump of calls alone has not ended early for lacking the other's last modules.
std::array<bool, 3> KindsInBoth(const MeasuredRuns& runs) {
  std::array<bool, 3> in_both{};
  for (const OpPair& op : runs.pairing.ops) {
    if (op.Whole()) in_both[static_cast<size_t>(op.target->kind)] = true;
  }
  return in_both;
}

Reach CountValues(const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result) {
  const std::array<bool, 3> in_both = KindsInBoth(runs);
  Reach reach;
  size_t largest = SIZE_MAX;
  for (const OpPair& op : runs.pairing.ops) {
    bool compared = false;
    bool inherits = false;
    bool faulty = false;
    for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
      const size_t index = runs.pairing.IndexOf(pair);
      const State state = diagnosis.values[index].state;
      faulty = faulty || state == State::kFaulty;
      const Reason reason = diagnosis.values[index].reason;
      result.identical = result.identical && state != State::kRounding &&
                         (reason == Reason::kNone || reason == Reason::kByUser || reason == Reason::kUnwritten ||
                          (reason == Reason::kOtherForm && !pair.HasTensor()));
      if (!pair.HasTensor()) continue;
      compared = compared || WasCompared(state);
      inherits = inherits || state == State::kInherited;

      Counts& counts = result.counts;
      ++(WasCompared(state)             ? counts.compared
         : state == State::kIgnored     ? counts.ignored
         : state == State::kNotCompared ? counts.not_compared
         : state == State::kTargetOnly  ? counts.target_only
                                        : counts.golden_only);
      if (!op.Whole() && !in_both[static_cast<size_t>(op.Either().kind)]) continue;
      if (state == State::kTargetOnly) reach.target_unpaired = pair.target->op;
      if (state == State::kGoldenOnly) reach.golden_unpaired = std::max(reach.golden_unpaired, pair.golden->op);
      if (state != State::kRounding ||
          (reason != Reason::kNone && reason != Reason::kReplayed && reason != Reason::kTolerance))
        continue;
      const double error = DifferenceOf(runs.pairing, runs.measurements, index).error;
      if (error > result.largest_error && std::isfinite(error)) {
        result.largest_error = error;
        largest = index;
      }
    }
    result.operators += compared ? 1 : 0;
    result.inheriting += inherits && !faulty ? 1 : 0;
    if (op.Whole()) {
      reach.target = static_cast<uint32_t>(op.target - runs.target.ops.data());
      reach.golden = std::max(reach.golden, static_cast<uint32_t>(op.golden - runs.golden.ops.data()));
    }
  }
  if (largest != SIZE_MAX) result.largest_error_tensor = runs.target.NameOf(*runs.pairing.values[largest].target);
  return reach;
}

void NoteSkipped(const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result) {
  struct Skipped {
    uint64_t count = 0;
    size_t first = 0;
  };
  std::map<Skip, Skipped> by_reason;
  for (size_t index = 0; index < diagnosis.values.size(); ++index) {
    if (diagnosis.values[index].state != State::kNotCompared) continue;
    const Skip skip = DifferenceOf(runs.pairing, runs.measurements, index).skip;
    ++by_reason.try_emplace(skip, Skipped{0, index}).first->second.count;
  }
  for (const auto& [skip, skipped] : by_reason) {
    std::string text = SkipReason(runs, skipped.first);
    if (skip != Skip::kUnreadable) {
      text = Format("{}: {}: {}", runs.target.origin, runs.target.NameOf(*runs.pairing.values[skipped.first].target),
                    text);
    }
    if (skipped.count > 1) text += Format(" (and {} not compared)", Counted(skipped.count - 1, "more tensor"));
    result.gaps.push_back(std::move(text));
  }
}

// An operator without a partner is vouched for by the paired ones after it. At the end there are none.
void NoteEarlyEnd(const Run& shorter, uint32_t shorter_reach, const Run& longer, uint32_t longer_reach,
                  uint32_t last_unpaired, Result& result) {
  if (last_unpaired <= longer_reach) return;
  const auto left = std::span(longer.ops).subspan(longer_reach + 1);
  result.gaps.push_back(
      Format("{}: {} {}, but {} goes on with {}, from {}; check that both ran to the end", shorter.origin,
             shorter_reach + 1 == shorter.ops.size() ? "ends at" : "has no pair after", shorter.ops[shorter_reach].name,
             longer.origin, Counted(left.size(), "more operator"), left.front().name));
}

// Nor does anything vouch for a result of the last pair that one side lacks.
void NoteMissingResult(const MeasuredRuns& runs, const Diagnosis& diagnosis, const OpPair& last, Result& result) {
  for (const ValuePair& pair : runs.pairing.ValuesOf(last)) {
    const bool ignored = diagnosis.values[runs.pairing.IndexOf(pair)].state == State::kIgnored;
    if (pair.Whole() || ignored || !pair.HasTensor() || pair.Either().role != Role::kOutput ||
        last.reason >= PairReason::kFused)
      continue;
    const Run& has = pair.target != nullptr ? runs.target : runs.golden;
    const Run& lacks = pair.target != nullptr ? runs.golden : runs.target;
    return result.gaps.push_back(
        Format("{}: lacks the last operator's result {}; check that both runs return the same things", lacks.origin,
               has.NameOf(pair.Either())));
  }
}

// Nothing vouches for a saved tensor that has no partner.
void NoteUnpairedTensors(const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result) {
  for (const Run* run : {&runs.target, &runs.golden}) {
    std::vector<std::string> names;
    for (const ValuePair& pair : runs.pairing.values) {
      const Value* own = run == &runs.target ? pair.target : pair.golden;
      const bool ignored = diagnosis.values[runs.pairing.IndexOf(pair)].state == State::kIgnored;
      if (!pair.Whole() && own != nullptr && own->IsTensor() && !ignored) names.push_back(run->NameOf(*own));
    }
    if (names.empty()) continue;
    result.gaps.push_back(Format("{}: has {} that the {} lacks: {}; save the same tensors under the same names",
                                 run->origin, Counted(names.size(), "tensor"),
                                 run == &runs.target ? "golden" : "target", Listed(names)));
  }
}

}  // namespace

std::string SkipReason(const MeasuredRuns& runs, size_t pair_index) {
  if (const auto* unreadable = runs.measurements.Get<Unreadable>(pair_index)) return unreadable->message;
  const ValuePair& pair = runs.pairing.values[pair_index];
  if (runs.measurements.basis == Detail::kElements) {
    return Format("the {} names no file for it; dump all inputs and outputs with task \"tensor\"",
                  pair.target->file.empty() ? "target" : "golden");
  }
  if (pair.target->HasStatistics() && pair.golden->HasStatistics())
    return "both sides hold NaN, which hides all else from the statistics; dump with task \"tensor\"";
  return Format("the {} has no statistics for it; dump with task \"tensor\"",
                pair.target->HasStatistics() ? "golden" : "target");
}

bool SameModel(const MeasuredRuns& runs, const Diagnosis& diagnosis) {
  if (runs.target.saved_by_hand || runs.golden.saved_by_hand) return true;
  double paired = 0;
  double compared = 0;
  double sound = 0;
  for (const OpPair& op : runs.pairing.ops) {
    if (!op.Whole()) continue;
    paired += 1;
    for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
      const State state = diagnosis.values[runs.pairing.IndexOf(pair)].state;
      if (!WasCompared(state) || !pair.Whole() || !IsFloat(pair.target->dtype().value_or(DType::kBool))) continue;
      compared += 1;
      sound += state <= State::kRounding ? 1 : 0;
    }
  }
  const double share = paired / static_cast<double>(std::min(runs.target.ops.size(), runs.golden.ops.size()));
  // Any two models have some operators alike. Two runs of one model also have some values alike, the weights at least.
  return share >= 0.9 || (share >= 0.5 ? sound >= 0.15 * compared : sound >= 0.9 * compared && compared > 0);
}

std::string NothingPairs(const Run& target, const Run& golden) {
  return Format(
      "{}: little or nothing in it pairs with {}: the target starts with {}, the golden with {}; check that both are "
      "the same model, dumped at the same level, or map the names to each other with --data-mapping",
      target.origin, golden.origin, FirstNames(target), FirstNames(golden));
}

void AddMessages(const std::vector<std::string>& more, std::vector<std::string>& messages) {
  for (const std::string& message : more) {
    if (std::find(messages.begin(), messages.end(), message) == messages.end()) messages.push_back(message);
  }
}

void Tally(const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result) {
  ++result.runs;
  result.basis = std::min(result.basis, runs.measurements.basis);
  result.loose = result.loose && runs.target.saved_by_hand;
  if (!result.precision) result.precision = diagnosis.evidence.precision;
  result.quantized = result.quantized || diagnosis.evidence.quantization_noise > 0;
  for (const Run* run : {&runs.target, &runs.golden}) {
    AddMessages(run->gaps, result.gaps);
    AddMessages(run->warnings, result.warnings);
  }

  const Reach reach = CountValues(runs, diagnosis, result);
  NoteSkipped(runs, diagnosis, result);
  if (reach.target == kNoIndex || !SameModel(runs, diagnosis)) {
    result.gaps.push_back(NothingPairs(runs.target, runs.golden));
  } else if (runs.target.saved_by_hand || runs.golden.saved_by_hand) {
    NoteUnpairedTensors(runs, diagnosis, result);
  } else {
    NoteMissingResult(runs, diagnosis, runs.pairing.ops[reach.target], result);
    NoteEarlyEnd(runs.target, reach.target, runs.golden, reach.golden, reach.golden_unpaired, result);
    NoteEarlyEnd(runs.golden, reach.golden, runs.target, reach.target, reach.target_unpaired, result);
  }
}

}  // namespace opdiff
