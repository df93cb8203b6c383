#include "compare/gaps.h"

#include <algorithm>
#include <map>
#include <set>

#include <bit>
#include "base/format.h"
#include "base/text.h"
#include "compare/loose_gaps.h"
#include "compare/shared_nan.h"
#include "compare/tally.h"
#include "match/omissions.h"
#include "match/op_type.h"
#include "shard/join.h"

namespace opdiff {
namespace {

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
    if (op.Paired()) in_both[static_cast<size_t>(op.target->kind)] = true;
  }
  return in_both;
}

Reach ReachOf(const MeasuredRuns& runs, const Diagnosis& diagnosis) {
  const std::array<bool, 3> in_both = KindsInBoth(runs);
  const Omissions of_golden(runs.target, runs.golden);
  const Omissions of_target(runs.golden, runs.target);
  Reach reach;
  for (const OpPair& op : runs.pairing.ops) {
    if (!op.Paired() && !in_both[static_cast<size_t>(op.Either().kind)]) continue;
    if (!op.Paired() && (op.target != nullptr ? of_golden : of_target).Cover(op.Either())) continue;
    // A pair that was guessed from statistics, and whose results then differ, is no pair.
    bool refuted = false;
    for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
      if (!pair.HasTensor()) continue;
      const Assessment& assessment = diagnosis.values[runs.pairing.IndexOf(pair)];
      const bool refutes = op.reason == PairReason::kValues && assessment.reason == Reason::kOtherForm &&
                           pair.Paired() && pair.target->role == Role::kOutput;
      refuted = refuted || refutes;
      if (refutes || assessment.state == State::kTargetOnly) reach.target_unpaired = pair.target->op;
      if (refutes || assessment.state == State::kGoldenOnly)
        reach.golden_unpaired = std::max(reach.golden_unpaired, pair.golden->op);
    }
    if (op.Paired() && !refuted) {
      reach.target = static_cast<uint32_t>(op.target - runs.target.ops.data());
      reach.golden = std::max(reach.golden, static_cast<uint32_t>(op.golden - runs.golden.ops.data()));
    }
  }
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

void NoteBlankEnd(const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result) {
  const std::optional<size_t> start = StartOfBlankEnd(runs, diagnosis);
  if (!start) return;
  result.gaps.push_back(
      Format("{}: from {} on, every result is NaN or infinite in both runs, so no fault can show there; compare runs "
             "that stay finite",
             runs.target.origin, runs.target.NameOf(*runs.pairing.values[*start].target)));
}

void NoteUnverified(const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result) {
  const auto name = [&](size_t index) { return runs.target.NameOf(*runs.pairing.values[index].target); };
  if (const std::optional<Unverified> stretch = diagnosis.unverified) {
    result.gaps.push_back(
        Format("{}: {} is {:.0f}% off, and from {} on nothing shows whether that is rounding; record every call there "
               "with its tensors (level \"mix\" and task \"tensor\" in msprobe), or compare in a wider type",
               runs.target.origin, name(stretch->output),
               100 * DifferenceOf(runs.pairing, runs.measurements, stretch->output).error, name(stretch->first)));
  }
  if (runs.measurements.basis != Detail::kChecksums || !diagnosis.findings.empty()) return;
  for (size_t index = 0; index < diagnosis.values.size(); ++index) {
    const ValuePair& pair = runs.pairing.values[index];
    if (diagnosis.values[index].state != State::kRounding || diagnosis.values[index].reason == Reason::kTolerance ||
        !pair.Paired() || !pair.target->IsTensor() || pair.target->dtype() != pair.golden->dtype())
      continue;
    return result.gaps.push_back(
        Format("{}: from {} on the checksums differ, and statistics cannot tell rounding from misplaced elements; dump "
               "from there on with task \"tensor\", or demand equal bits with --exact",
               runs.target.origin, name(index)));
  }
}

// An operator without a partner is vouched for by the paired ones after it. At the end there are none.
void NoteEarlyEnd(const Run& shorter, uint32_t shorter_reach, const Run& longer, uint32_t longer_reach,
                  uint32_t last_unpaired, Result& result) {
  if (last_unpaired <= longer_reach || shard::IsEpilogue(longer, longer_reach + 1)) return;
  const auto left = std::span(longer.ops).subspan(longer_reach + 1);
  result.gaps.push_back(
      Format("{}: {} {}, but {} goes on with {}, from {}; check that both ran to the end", shorter.origin,
             shorter_reach + 1 == shorter.ops.size() ? "ends at" : "has no pair after", shorter.ops[shorter_reach].name,
             longer.origin, Counted(left.size(), "more operator"), left.front().name));
}

// Nor does anything vouch for a result that one side lacks, if it is the last pair's or the model's own.
void NoteMissingResult(const MeasuredRuns& runs, const Diagnosis& diagnosis, const OpPair& last, Result& result) {
  for (const OpPair& op : runs.pairing.ops) {
    const bool is_model = op.Paired() && op.target->kind == OpKind::kModule && op.target->path.empty() &&
                          op.target->phase == Phase::kForward;
    if ((&op != &last && !is_model) || op.reason >= PairReason::kFused ||
        shard::IsEpilogue(runs.target, static_cast<size_t>(op.target - runs.target.ops.data())))
      continue;
    for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
      const bool ignored = diagnosis.values[runs.pairing.IndexOf(pair)].state == State::kIgnored;
      // A decoder returns its cache only if asked, and never under activation checkpointing.
      const bool is_state =
          &op != &last && (Contains(pair.Either().slot, "cache") || Contains(pair.Either().slot, "past_key"));
      const bool is_result = (pair.HasTensor() || pair.Either().scalar.Number()) && !is_state;
      if (pair.Paired() || ignored || !is_result || pair.Either().role != Role::kOutput) continue;
      const Run& has = pair.target != nullptr ? runs.target : runs.golden;
      const Run& lacks = pair.target != nullptr ? runs.golden : runs.target;
      return result.gaps.push_back(Format("{}: lacks the result {}; check that both runs return the same things",
                                          lacks.origin, has.NameOf(pair.Either())));
    }
  }
}

// Nothing vouches for a model that only one run calls, unless a compared tensor is its result.
void NoteLoneModels(const MeasuredRuns& runs, const Diagnosis& diagnosis, const Run& run, Result& result) {
  const auto side = &run == &runs.target ? &ValuePair::target : &ValuePair::golden;
  const Omissions omissions(run, &run == &runs.target ? runs.golden : runs.target);
  if (!runs.target.has_parents || !runs.golden.has_parents || !KindsInBoth(runs)[static_cast<size_t>(OpKind::kModule)])
    return;
  const auto extremes = [](const Value& value) {
    const auto bits = [&](Statistic which) {
      return std::bit_cast<uint64_t>(value.statistics[which].Number().value_or(0));
    };
    return std::array{value.elements(), bits(kMax), bits(kMin)};
  };
  std::map<std::array<uint64_t, 3>, const Operator*> lone;
  for (const OpPair& op : runs.pairing.ops) {
    const Operator* own = &run == &runs.target ? op.target : op.golden;
    if (op.Paired() || own == nullptr || own->kind != OpKind::kModule || own->phase != Phase::kForward ||
        !own->parent_name.empty() || omissions.Cover(*own))
      continue;
    const Value* made = FirstTensor(*own, Role::kOutput);
    if (made == nullptr || diagnosis.values[op.first_value].state == State::kIgnored) continue;
    lone[extremes(*made)] = own;
  }
  for (auto pair = runs.pairing.values.begin(); pair != runs.pairing.values.end() && !lone.empty(); ++pair) {
    if (pair->Paired()) lone.erase(extremes(*((*pair).*side)));
  }
  std::vector<std::string> names;
  names.reserve(lone.size());
  for (const auto& [key, op] : lone) names.emplace_back(op->name);
  if (names.empty()) return;
  result.gaps.push_back(
      Format("{}: nothing in the {} pairs with {}, and no compared tensor is its result; run the same models in both, "
             "or leave it out with --ignore",
             run.origin, &run == &runs.target ? "golden" : "target", Listed(names)));
}

// In a graph, a tensor vouches for all that it was computed from.
void NoteLooseEnds(const MeasuredRuns& runs, const Diagnosis& diagnosis, const Run& run, Result& result) {
  const bool is_target = &run == &runs.target;
  std::vector<bool> vouched(run.value_count());
  for (const ValuePair& pair : runs.pairing.values) {
    const Value* own = is_target ? pair.target : pair.golden;
    const bool by_user =
        diagnosis.values[runs.pairing.IndexOf(pair)].reason == Reason::kByUser ||
        (pair.target == nullptr && diagnosis.values[runs.pairing.IndexOf(pair)].state == State::kIgnored);
    if (own != nullptr && (pair.Paired() || by_user)) vouched[own->id] = true;
  }
  std::vector<std::string> names;
  for (size_t index = run.ops.size(); index-- > 0;) {
    const Operator& op = run.ops[index];
    const bool reached = std::ranges::any_of(
        op.values, [&](const Value& value) { return value.role == Role::kOutput && vouched[value.id]; });
    for (const Value& value : op.values) {
      if (value.producer < value.id && (reached || vouched[value.id])) vouched[value.producer] = true;
    }
    const bool computes = FirstTensor(op, Role::kInput) != nullptr && FirstTensor(op, Role::kOutput) != nullptr;
    if (computes && !reached) names.emplace_back(op.name);
  }
  if (names.empty()) return;
  std::reverse(names.begin(), names.end());
  result.gaps.push_back(
      Format("{}: nothing in the {} pairs with {}, nor with anything that follows; check that both are "
             "the same model, with the same outputs",
             run.origin, is_target ? "golden" : "target", Listed(names)));
}

}  // namespace

bool SameModel(const MeasuredRuns& runs, const Diagnosis& diagnosis) {
  if (runs.target.saved_by_hand || runs.golden.saved_by_hand) return true;
  // A graph says what pairs, and most of its operators may be constants.
  if (runs.target.lists_all_nodes) return true;
  double paired = 0;
  double compared = 0;
  double sound = 0;
  for (const OpPair& op : runs.pairing.ops) {
    if (!op.Paired()) continue;
    paired += 1;
    for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
      const State state = diagnosis.values[runs.pairing.IndexOf(pair)].state;
      if (state > State::kInherited || !pair.Paired() || !IsFloat(pair.target->dtype().value_or(DType::kBool)))
        continue;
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
      "the same model, {}",
      target.origin, golden.origin, FirstNames(target), FirstNames(golden),
      target.compiled ? "and that any graph given is the target's own"
                      : "dumped at the same level, or map the names to each other with --data-mapping");
}

void NoteGaps(const MeasuredRuns& runs, const Diagnosis& diagnosis, bool same_model, Result& result) {
  const Reach reach = ReachOf(runs, diagnosis);
  NoteSkipped(runs, diagnosis, result);
  NoteBlankEnd(runs, diagnosis, result);
  NoteUnverified(runs, diagnosis, result);
  if (reach.target == kNoIndex || !same_model) {
    result.gaps.push_back(NothingPairs(runs.target, runs.golden));
  } else if (runs.target.lists_all_nodes) {
    NoteLooseEnds(runs, diagnosis, runs.target, result);
    if (runs.golden.lists_all_nodes) NoteLooseEnds(runs, diagnosis, runs.golden, result);
  } else if (runs.target.saved_by_hand || runs.golden.saved_by_hand) {
    NoteUnpairedTensors(runs, diagnosis, result);
  } else {
    NoteMissingResult(runs, diagnosis, runs.pairing.ops[reach.target], result);

    const size_t known = result.gaps.size();
    NoteEarlyEnd(runs.target, reach.target, runs.golden, reach.golden, reach.golden_unpaired, result);
    NoteEarlyEnd(runs.golden, reach.golden, runs.target, reach.target, reach.target_unpaired, result);
    for (const Run* run : {&runs.target, &runs.golden}) {
      if (result.gaps.size() == known) NoteLoneModels(runs, diagnosis, *run, result);
    }
  }
}

}  // namespace opdiff
