#include "compare/gaps.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "compare/judged_runs.h"
#include "match/by_name.h"
#include "match/pairing.h"
#include "opdiff/error.h"
#include "run/operators.h"
#include "run/saved.h"
#include "shard/join.h"
#include "tensor/blocks.h"

namespace opdiff {
namespace {

bool IsNanOrInfinity(const Scalar& statistic) {
  const double number = statistic.Number().value_or(0);
  return std::isnan(number) || (std::isinf(number) && number > 0);
}

// One NaN hides all else from the statistics.
bool HoldsNoNumber(const MeasuredRuns& runs, size_t pair_index) {
  const auto* metrics = runs.measurements.Get<Metrics>(pair_index);
  return metrics != nullptr ? metrics->target_nonfinite + metrics->masked == metrics->elements
                            : IsNanOrInfinity(runs.pairing.values[pair_index].target->statistics[kMin]);
}

bool IsCheckpoint(const Run& run) { return run.saved && run.saved->checkpoint; }

// Whether its configuration says that its embedding and its head are two weights.
bool IsUntied(const Run& run) { return Lookup(run.saved->metadata, "tie_word_embeddings") == "false"; }

// Constant matrices are equal by chance, as those that start at zero are.
bool IsVaried(const Tensor& tensor) {
  const double first = tensor.elements() == 0 ? 0 : ReadNumbers<double>(tensor, 0, 1)[0];
  return AnyBlock<double>(tensor, [&](uint64_t, const std::vector<double>& numbers) {
    return std::ranges::any_of(numbers, [&](double number) { return number != first; });
  });
}

// One side of a comparison of saved tensors.
class SavedSide {
 public:
  SavedSide(const MeasuredRuns& runs, bool is_target)
      : own_(is_target ? runs.target : runs.golden), other_(is_target ? runs.golden : runs.target) {
    if (!own_.saved || !other_.saved || !(IsCheckpoint(own_) || IsCheckpoint(other_))) return;
    for (const ValuePair& pair : runs.pairing.values) {
      if (!pair.Paired()) continue;
      const Value& value = is_target ? *pair.target : *pair.golden;
      if (!IsSavedTensor(own_, value.op)) continue;
      storages_.emplace(own_.saved->entries[value.op].storage, value.signature);
      if (IsEmbeddingOrHead(value)) matrices_.push_back(&value);
      const std::string_view name = own_.ops[value.op].name;
      const std::string_view partner = other_.OperatorOf(is_target ? *pair.golden : *pair.target).name;
      if (name.size() > partner.size() && name.ends_with(partner)) weights_under_ = name.substr(0, name.find('.') + 1);
    }
    other_has_numbers_ = !std::ranges::all_of(other_.saved->entries, &SavedTensors::Entry::is_tensor);
    other_has_optimizer_ = std::ranges::any_of(other_.ops, IsOptimizerState, &Operator::name);
  }

  // A trainer keeps its optimizer beside the state_dict, and a file of bare weights has no place for that.
  bool IsOnlyForTraining(const Value& value) const {
    return !weights_under_.empty() && !other_has_optimizer_ && IsOptimizerState(own_.ops[value.op].name);
  }

  bool NeedsPartner(const Value& value) const {
    if (IsSavedTensor(own_, value.op)) return !IsTied(value) && !(own_.saved && own_.saved->entries[value.op].optional);
    // A trainer keeps its epoch beside the state_dict, and a file of weights alone has no place for that.
    return weights_under_.empty() || other_has_numbers_ || own_.ops[value.op].name.starts_with(weights_under_);
  }

 private:
  // These are the weights that models tie. They lie outside the numbered layers.
  bool IsEmbeddingOrHead(const Value& value) const {
    constexpr std::string_view kWords[] = {"emb", "wte", "shared", "head", "out", "decoder"};
    const std::string_view name = own_.ops[value.op].name;
    const auto is_number = [](std::string_view part) { return ParseCount(part).has_value(); };
    return value.shape().size() == 2 && std::ranges::none_of(Split(name, '.'), is_number) &&
           std::ranges::any_of(kWords, [&](std::string_view word) { return Contains(name, word); });
  }

  // A file that can share storage shows tied weights so. One that cannot has them twice, if it has both names.
  bool IsTied(const Value& value) const {
    if (storages_.empty() || (IsUntied(other_) && IsEmbeddingOrHead(value))) return false;
    const uint32_t storage = own_.saved->entries[value.op].storage;
    if (storage != kNoIndex && storages_.contains({storage, value.signature})) return true;
    // The search is bounded, as a run with so many of these is no model with an embedding and a head.
    constexpr size_t kMostMatrices = 64;
    if (!IsEmbeddingOrHead(value) || matrices_.size() > kMostMatrices) return false;
    try {
      return std::ranges::any_of(matrices_, [&](const Value* paired) {
        return paired->signature == value.signature && SameBytes(*own_.open(value), *own_.open(*paired)) &&
               IsVaried(*own_.open(value));
      });
    } catch (const Error&) {
      return false;  // It stays a gap.
    }
  }

  const Run& own_;
  const Run& other_;
  // These two are of the tensors that have a partner.
  std::set<std::pair<uint32_t, const Signature*>> storages_;
  std::vector<const Value*> matrices_;
  std::string_view weights_under_;  // The key that holds this side's weights, where the other side has them bare.
  bool other_has_numbers_ = false;
  bool other_has_optimizer_ = false;
};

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

// The pair from which on no float result holds a number, if the runs end so. Checkpoints have no end, so of them it
// takes every tensor. Of a graph, it is any such tensor that nothing reads.
std::optional<size_t> StartOfBlankEnd(const MeasuredRuns& runs, const Diagnosis& diagnosis) {
  // A graph has several ends, and each must show something.
  std::vector<bool> read(runs.target.compiled ? runs.target.value_count() : 0);
  for (const ValuePair& pair : runs.pairing.values) {
    if (pair.target != nullptr && pair.target->producer < read.size()) read[pair.target->producer] = true;
  }
  std::optional<size_t> start;
  for (size_t index = runs.pairing.values.size(); index-- > 0;) {
    const Value* value = runs.pairing.values[index].target;
    if (diagnosis.values[index].state > State::kInherited || value == nullptr || value->role != Role::kOutput ||
        !HoldsFloats(*value) || value->elements() == 0)
      continue;
    const bool blank = SharesNan(runs, diagnosis, index) && HoldsNoNumber(runs, index);
    if (runs.target.compiled && blank && !read[value->id]) return index;
    if (runs.target.compiled) continue;
    if (!blank) return runs.target.independent || runs.golden.independent ? std::nullopt : start;
    start = index;
  }
  return start;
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
  if (runs.measurements.basis != Detail::kChecksums || diagnosis.Fails()) return;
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
  // An optimizer has many spellings. Where both runs have one, the next step's weights judge it, as for modules alone.
  const auto ends_in_optimizer = [](const Run& run, size_t first) {
    const auto is_call = [](const Operator& op) {
      return op.kind == OpKind::kCall && op.phase == Phase::kForward && op.parent_name.empty();
    };
    const auto before = std::find_if_not(run.ops.rbegin(), run.ops.rend(), is_call);
    return before != run.ops.rbegin() && before != run.ops.rend() && before->phase != Phase::kForward &&
           run.ops.rend() - before <= static_cast<ptrdiff_t>(first);
  };
  if (ends_in_optimizer(longer, longer_reach + 1) && ends_in_optimizer(shorter, shorter_reach + 1)) return;
  result.gaps.push_back(
      Format("{}: {} {}, but {} goes on with {}, from {}; check that both ran to the end", shorter.origin,
             shorter_reach + 1 == shorter.ops.size() ? "ends at" : "has no pair after", shorter.ops[shorter_reach].name,
             longer.origin, Counted(left.size(), "more operator"), left.front().name));
}

// Nor does anything vouch for a result that one side lacks, if it is the last pair's or the model's own.
void NoteMissingResult(const MeasuredRuns& runs, const Diagnosis& diagnosis, const OpPair* last, Result& result) {
  for (const OpPair& op : runs.pairing.ops) {
    const bool is_model = op.Paired() && op.target->kind == OpKind::kModule && op.target->path.empty() &&
                          op.target->phase == Phase::kForward;
    if ((&op != last && !is_model) || op.reason >= PairReason::kFused ||
        shard::IsEpilogue(runs.target, static_cast<size_t>(op.target - runs.target.ops.data())))
      continue;
    for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
      const bool ignored = diagnosis.values[runs.pairing.IndexOf(pair)].state == State::kIgnored;
      // A decoder returns its cache only if asked, and never under activation checkpointing.
      const bool is_state = &op != last && IsCached(pair.Either());
      const bool is_result = (pair.HasTensor() || pair.Either().scalar.Number()) && !is_state;
      if (pair.Paired() || ignored || !is_result || pair.Either().role != Role::kOutput) continue;
      const Run& has = pair.target != nullptr ? runs.target : runs.golden;
      const Run& lacks = pair.target != nullptr ? runs.golden : runs.target;
      return result.gaps.push_back(Format("{}: lacks the result {}; check that both runs return the same things",
                                          lacks.origin, has.NameOf(pair.Either())));
    }
  }
}

void NoteUncheckedKernels(const Run& run, Result& result) {
  if (!run.checks || run.checks->unchecked.empty()) return;
  std::vector<std::string> names;
  for (const auto& [kernel, calls] : run.checks->unchecked)
    names.push_back(Format("{} ({})", kernel, Counted(calls, "call")));
  result.gaps.push_back(
      Format("{} could not run on the CPU in a wider type; give a reference with opdiff.register_reference",
             Printable(Listed(names, 8), 600)));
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

// A later result vouches only for what a call was seen to read or make. MindSpore saves its parameters after the last
// kernel, and SGLang, whose modules have no class, saves their weights whenever it is asked to.
bool WasSavedApart(const Run& run, const Value& value) {
  const Operator& op = run.OperatorOf(value);
  return op.kind == OpKind::kSaved || op.type == kGraphParameter || (value.role == Role::kParameter && op.type.empty());
}

// Nothing vouches for a saved tensor that has no partner, unless it is a second name for a weight that has one.
void NoteUnpairedTensors(const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result) {
  const bool has_calls = !runs.target.saved_by_hand && !runs.golden.saved_by_hand;
  for (const bool is_target : {true, false}) {
    const Run& run = is_target ? runs.target : runs.golden;
    std::optional<SavedSide> side;
    std::vector<std::string> names;
    std::vector<std::string> texts;
    for (const ValuePair& pair : runs.pairing.values) {
      const Value* own = is_target ? pair.target : pair.golden;
      const bool ignored = diagnosis.values[runs.pairing.IndexOf(pair)].state == State::kIgnored;
      if (pair.Paired() || own == nullptr || ignored || (has_calls && !WasSavedApart(run, *own))) continue;
      if (!side) side.emplace(runs, is_target);
      if (side->IsOnlyForTraining(*own)) continue;
      const bool is_text = own->scalar.type() == Scalar::Type::kText;
      if (is_text) texts.push_back(run.NameOf(*own));
      if (!own->IsTensor() && (is_text || !run.saved || own->scalar.text() == "None")) continue;
      if (side->NeedsPartner(*own)) names.push_back(run.NameOf(*own));
    }
    if (!texts.empty())
      result.warnings.push_back(Format("{}: {}: is a text that the other side lacks", run.origin, Listed(texts)));
    if (names.empty()) continue;
    result.gaps.push_back(
        Format("{}: has {} that the {} lacks: {}; save the same tensors, map their names with --cell-mapping, or leave "
               "them out with --ignore",
               run.origin, Counted(names.size(), "tensor"), is_target ? "golden" : "target", Listed(names)));
  }
}

}  // namespace

bool SharesNan(const MeasuredRuns& runs, const Diagnosis& diagnosis, size_t pair_index) {
  const ValuePair& pair = runs.pairing.values[pair_index];
  if (diagnosis.values[pair_index].state > State::kRounding || !pair.Paired()) return false;
  const auto* metrics = runs.measurements.Get<Metrics>(pair_index);
  const bool shares = metrics != nullptr ? metrics->target_nonfinite > 0 && metrics->nonfinite_mismatches == 0
                                         : IsNanOrInfinity(pair.target->statistics[kMax]) &&
                                               IsNanOrInfinity(pair.golden->statistics[kMax]);
  if (!shares) return false;
  const Operator& op = runs.target.OperatorOf(*pair.target);
  return !op.IsUnwritten(*pair.target);
}

void NoteUnreadFiles(const MeasuredRuns& runs, const Settings& settings, Result& result,
                     std::vector<std::string>& matched) {
  for (const Run* run : {&runs.target, &runs.golden}) {
    if (!run->saved) continue;
    for (const SavedTensors::UnreadFile& file : run->saved->unread) {
      const auto covers = [&](const std::string& pattern) {
        if (Matches(pattern, file.name)) AddMessages({pattern}, matched);
        return Matches(pattern, file.name);
      };
      const bool included = std::ranges::count_if(settings.include, covers) > 0 || settings.include.empty();
      if (std::ranges::count_if(settings.ignore, covers) == 0 && included) result.gaps.push_back(file.gap);
    }
  }
}

bool SameModel(const MeasuredRuns& runs, const Diagnosis& diagnosis) {
  if (runs.is_alone || diagnosis.evidence.in_lockstep || runs.target.saved_by_hand || runs.golden.saved_by_hand)
    return true;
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
  if (runs.is_alone) return NoteUncheckedKernels(runs.target, result);
  NoteSkipped(runs, diagnosis, result);
  NoteBlankEnd(runs, diagnosis, result);
  if (diagnosis.evidence.in_lockstep) return NoteMissingResult(runs, diagnosis, nullptr, result);
  NoteUnverified(runs, diagnosis, result);
  if (runs.port) return;  // Its runs say what has no partner.
  const Reach reach = ReachOf(runs, diagnosis);
  if (reach.target == kNoIndex || !same_model) {
    result.gaps.push_back(NothingPairs(runs.target, runs.golden));
  } else if (runs.target.lists_all_nodes) {
    NoteLooseEnds(runs, diagnosis, runs.target, result);
    if (runs.golden.lists_all_nodes) NoteLooseEnds(runs, diagnosis, runs.golden, result);
  } else if (runs.target.saved_by_hand || runs.golden.saved_by_hand) {
    NoteUnpairedTensors(runs, diagnosis, result);
  } else {
    NoteMissingResult(runs, diagnosis, &runs.pairing.ops[reach.target], result);

    const size_t known = result.gaps.size();
    NoteEarlyEnd(runs.target, reach.target, runs.golden, reach.golden, reach.golden_unpaired, result);
    NoteEarlyEnd(runs.golden, reach.golden, runs.target, reach.target, reach.target_unpaired, result);
    for (const Run* run : {&runs.target, &runs.golden}) {
      if (result.gaps.size() == known) NoteLoneModels(runs, diagnosis, *run, result);
    }
    if (result.gaps.size() == known) NoteUnpairedTensors(runs, diagnosis, result);
  }
}

}  // namespace opdiff
