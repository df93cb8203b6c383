#include "compare/judged_runs.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>
#include "base/format.h"
#include "base/text.h"
#include "compare/gaps.h"
#include "compare/pairs_file.h"
#include "compare/result.h"
#include "diagnose/diagnosis.h"
#include "diagnose/findings.h"
#include "diagnose/quantization.h"
#include "judge/judge.h"
#include "judge/limits.h"
#include "port/coverage.h"
#include "port/views.h"
#include "run/operators.h"
#include "run/saved.h"
#include "run/sharding.h"
#include "shard/inspector.h"
#include "weights/conversion.h"

namespace opdiff {
namespace {

enum class Warning : uint8_t {
  kCloseCall,
  kPassing,
  kAbsorbed,
  kSharedOverflow,
  kSharedNan,
  kPassingNan,
  kUnused,
  kOtherForm,
  kUnverified,
  kArgument,
  kAfterIgnored,
  kReshaped
};

std::optional<Warning> WarningOf(const MeasuredRuns& runs, const Diagnosis& diagnosis, size_t index) {
  const ValuePair& pair = runs.pairing.values[index];
  const Assessment& assessment = diagnosis.values[index];
  const Replay* replay = diagnosis.evidence.ReplayOf(index);
  const bool unblamed = assessment.state == State::kTargetOnly || assessment.state == State::kRounding;
  if (replay != nullptr && replay->Failed() && !replay->verified && unblamed) return Warning::kUnverified;
  const Overflow overflow = diagnosis.evidence.OverflowOf(index);
  if (overflow.elements > 0 && !diagnosis.Fails()) return Warning::kAbsorbed;
  if (overflow.shared > 0 && assessment.state <= State::kRounding) return Warning::kSharedOverflow;
  if (runs.is_alone && assessment.reason == Reason::kAbsorbed) return Warning::kPassingNan;
  if (!pair.Paired()) return std::nullopt;
  if (assessment.reason == Reason::kCloseCall) return Warning::kCloseCall;
  if (assessment.reason == Reason::kAbsorbed) return Warning::kAbsorbed;
  const auto floats = [](const Value* value) { return IsFloat(value->dtype().value_or(DType::kBool)); };
  const bool guessed = runs.pairing.ops[pair.target->op].reason == PairReason::kValues;
  if (assessment.reason == Reason::kOtherForm && !diagnosis.evidence.in_lockstep && floats(pair.target) &&
      floats(pair.golden) && !guessed)
    return Warning::kOtherForm;
  if (assessment.reason == Reason::kUnused) return Warning::kUnused;
  if (assessment.reason == Reason::kPassing) return Warning::kPassing;
  if (assessment.reason == Reason::kNoEffect && !diagnosis.Fails()) return Warning::kArgument;
  if (assessment.reason == Reason::kAfterIgnored) return Warning::kAfterIgnored;
  if (assessment.state > State::kRounding || !pair.target->IsTensor()) return std::nullopt;
  if (SharesNan(runs, diagnosis, index)) return Warning::kSharedNan;
  const bool reshaped = pair.target->signature->shape != pair.golden->signature->shape &&
                        !SameSqueezed(pair.target->shape(), pair.golden->shape());
  return reshaped && runs.pairing.ops[pair.target->op].reason < PairReason::kFused ? std::optional(Warning::kReshaped)
                                                                                   : std::nullopt;
}

std::string AndMore(uint64_t more) { return more > 0 ? Format(" (and {} more)", Grouped(more)) : ""; }

std::string Word(Warning warning, const ValuePair& pair) {
  switch (warning) {
    case Warning::kCloseCall:
      return "rounding seems to have tipped a discrete choice, such as a route or an index. The rows that it moved "
             "are judged only by replay; to rule that out, compute the choice in float32";
    case Warning::kPassing:
      return "its statistics are beyond what is expected, but the next tensors agree again, so it is taken for "
             "rounding; to be sure, dump that operator with task \"tensor\" (tensors=True in Python)";
    case Warning::kAbsorbed:
      return "it overflows float16; what follows is right all the same, but may not be on other inputs";
    case Warning::kSharedOverflow:
      return "it is NaN, infinite or at float16's largest value in both runs, so they may agree and both be wrong";
    case Warning::kSharedNan:
      return "it has NaN or infinity in both runs, so they may agree and both be wrong";
    case Warning::kPassingNan:
      return "it has NaN or infinity, which reaches no result here, but may on other inputs";
    case Warning::kUnused:
      return "it is NaN or wholly different, but its module's result agrees, so it is taken for memory that nobody has "
             "written";
    case Warning::kOtherForm:
      return "it is wholly different, but what is computed from it agrees, so it is taken for the same thing in "
             "another form";
    case Warning::kUnverified:
      return "it does not match our formula for it, but the golden has no such record to check the formula on, and "
             "what follows agrees";
    case Warning::kArgument:
      return Format("is {}, against {} in the golden, with no effect that shows", pair.target->scalar.ToString(),
                    pair.golden->scalar.ToString());
    case Warning::kAfterIgnored:
      return "it inherits the error of an ignored operator, so it is judged only on its own evidence";
    default:
      return Format("has shape {}, against {} in the golden, and is compared in flat order",
                    ShapeText(pair.target->shape()), ShapeText(pair.golden->shape()));
  }
}

// Equally many ranks are taken to have one layout if their first ranks do the same work.
bool SuggestsOtherLayout(const MeasuredRuns& runs, const Diagnosis& diagnosis) {
  if (runs.id.rank != 1 || runs.target.compiled || diagnosis.findings.empty()) return false;
  const ValuePair& pair = runs.pairing.values[diagnosis.findings[0].pair];
  return pair.Paired() && pair.target->elements() != pair.golden->elements();
}

// Of a module without modules in it: wrappers and blocks are often named otherwise.
std::optional<std::string> OtherClassWarning(const MeasuredRuns& runs, const Diagnosis& diagnosis) {
  std::vector<bool> has_modules(runs.target.ops.size());
  for (const Operator& op : runs.target.ops) {
    if (op.kind == OpKind::kModule && op.parent != kNoIndex) has_modules[op.parent] = true;
  }
  const auto is_off = [&](const ValuePair& pair) {
    return pair.Either().role == Role::kOutput &&
           diagnosis.values[runs.pairing.IndexOf(pair)].state == State::kRounding;
  };
  std::vector<const OpPair*> found;
  for (size_t index = 0; index < has_modules.size(); ++index) {
    const OpPair& op = runs.pairing.ops[index];
    if (!has_modules[index] && op.target->phase == Phase::kForward && OfOtherClasses(op) &&
        std::ranges::any_of(runs.pairing.ValuesOf(op), is_off))
      found.push_back(&op);
  }
  if (found.empty()) return std::nullopt;
  return Format("{}{}: {}; no error shows here, but check that both are meant to compute the same",
                found[0]->target->name, AndMore(found.size() - 1), ClassesText(*found[0]));
}

// Warns of what a diagnosis assumed or could not settle.
void NoteWarnings(const MeasuredRuns& runs, const Diagnosis& diagnosis, const Settings& settings,
                  std::vector<std::string>& warnings) {
  const Evidence& evidence = diagnosis.evidence;
  if (!settings.quantized && evidence.quantization_noise > 0) {
    const std::string weights =
        evidence.quantization == Quantization::kNone ? "" : Format("{} weights", Name(evidence.quantization));
    const std::string_view activations = !evidence.quantized_activations ? ""
                                         : weights.empty()               ? "activations"
                                                                         : " and activations";
    warnings.push_back(Format(
        "the target looks quantized on purpose ({}{}), so that noise is expected; if it is not, add --quantized none",
        weights, activations));
  }
  if (SuggestsOtherLayout(runs, diagnosis)) {
    warnings.emplace_back(
        "both sides have as many ranks, so rank is compared with rank, but their tensors differ in size; if the runs "
        "are laid out differently, state that under layouts in the settings file");
  }
  const std::optional<std::string> classes = !diagnosis.Fails() ? OtherClassWarning(runs, diagnosis) : std::nullopt;
  if (classes) warnings.push_back(*classes);
  struct Occurrences {
    size_t first;
    uint64_t more;
  };
  std::map<Warning, Occurrences> seen;
  for (size_t index = 0; index < diagnosis.values.size(); ++index) {
    const std::optional<Warning> warning = WarningOf(runs, diagnosis, index);
    if (warning && !seen.try_emplace(*warning, Occurrences{index, 0}).second) ++seen[*warning].more;
  }
  for (const auto& [warning, where] : seen) {
    const ValuePair& pair = runs.pairing.values[where.first];
    const bool one_of_many = runs.id.step > 0 || runs.id.rank > 0;
    warnings.push_back(Format("{}{}{}: {}", one_of_many ? runs.id.ToString() + ", " : "",
                              runs.target.NameOf(*pair.target), AndMore(where.more), Word(warning, pair)));
  }
}

bool WasCompared(State state) { return state <= State::kInherited; }

void CountValues(const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result) {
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
      // In lockstep the calls in a module are judged with it, and those that were not needed are not counted.
      const bool is_covered = diagnosis.evidence.in_lockstep && state == State::kTargetOnly &&
                              op.target->kind == OpKind::kCall && op.target->parent != kNoIndex;
      if (!pair.HasTensor() || (IsEdgeOnly(pair) && !runs.is_alone) || is_covered) continue;
      compared = compared || WasCompared(state);
      inherits = inherits || state == State::kInherited;

      Counts& counts = result.counts;
      ++(WasCompared(state)             ? counts.compared
         : state == State::kIgnored     ? counts.ignored
         : state == State::kNotCompared ? counts.not_compared
         : state == State::kTargetOnly  ? counts.target_only
                                        : counts.golden_only);
      if (state != State::kRounding ||
          (reason != Reason::kNone && reason != Reason::kReplayed && reason != Reason::kPadding &&
           reason != Reason::kTolerance && reason != Reason::kOwnError))
        continue;
      // How far trained weights lie apart says little, since a bias may be mostly noise.
      if (diagnosis.values[index].limit == Limit::kTraining) continue;
      const double error = DifferenceOf(runs.pairing, runs.measurements, index).error;
      // Nor does a gradient that is zero in theory.
      if (reason == Reason::kOwnError && op.Either().phase != Phase::kForward && error > limits::kRuined) continue;
      if (error > result.largest_error && std::isfinite(error)) {
        result.largest_error = error;
        largest = index;
      }
    }
    result.operators += compared ? 1 : 0;
    result.inheriting += inherits && !faulty ? 1 : 0;
  }
  if (largest != SIZE_MAX) result.largest_error_tensor = runs.target.NameOf(*runs.pairing.values[largest].target);
}

void Tally(const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result) {
  ++result.runs;
  if (runs.port) result.pairs = RenderPairs(runs.port->port());
  result.basis = std::min(result.basis, runs.measurements.basis);
  result.loose = result.loose && runs.target.saved_by_hand;
  if (!result.precision) result.precision = diagnosis.evidence.precision;
  result.quantized = result.quantized || diagnosis.evidence.quantization_noise > 0 ||
                     diagnosis.evidence.quantizing_graph || diagnosis.evidence.quantized_regions ||
                     !diagnosis.evidence.format_limits.empty();
  result.counts.not_compared += diagnosis.evidence.hidden_values;
  if (runs.is_alone) {
    const auto is_replayed = [&](const Operator& op) {
      return std::ranges::any_of(op.values, [&](const Value& value) {
        return diagnosis.evidence.ReplayOf(runs.pairing.IndexOf(value)) != nullptr;
      });
    };
    result.checked.emplace().Add({static_cast<uint64_t>(std::ranges::count_if(runs.target.ops, is_replayed)),
                                  runs.target.checks ? *runs.target.checks : KernelChecks()});
  }
  for (const Run* run : {&runs.target, &runs.golden}) {
    AddMessages(run->gaps, result.gaps);
    AddMessages(run->warnings, result.warnings);
    if (run->sharding) AddLayout(run->sharding->layout, result.layouts);
  }
}

// Quantization is meant to lose something, so its users want to know how much. In lockstep a free run tells that.
void MeasureResults(const MeasuredRuns& runs, const Evidence& evidence, WorkerPool& pool, Result& result) {
  if (evidence.quantization_noise == 0 || evidence.in_lockstep || !runs.target.has_parents) return;
  const auto last = std::find_if(runs.target.ops.rbegin(), runs.target.ops.rend(), [](const Operator& op) {
    return op.kind == OpKind::kModule && op.phase == Phase::kForward;
  });
  if (last == runs.target.ops.rend()) return;
  for (const Value& value : last->values) {
    const size_t index = runs.pairing.IndexOf(value);
    if (value.role != Role::kOutput || IsCached(value) || value.elements() == 0 ||
        runs.measurements.Get<Metrics>(index) == nullptr)
      continue;
    try {
      const auto [target, golden] = OpenMeasured(runs, index);
      result.models.Add(MeasureResult(runs.target, value, target, golden, pool));
    } catch (const Error& error) {
      result.gaps.emplace_back(error.what());
    }
  }
}

void RankQuantizedWeights(const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result) {
  for (size_t index = 0; index < diagnosis.values.size() && !diagnosis.evidence.format_limits.empty(); ++index) {
    if (diagnosis.values[index].state != State::kRounding || !diagnosis.evidence.format_limits.contains(index))
      continue;
    const Value& weight = *runs.pairing.values[index].target;
    result.models.Add(LayerCost{runs.target.NameOf(weight),
                                runs.target.saved->entries[weight.op].quantized->format().name,
                                DifferenceOf(runs.pairing, runs.measurements, index).error});
  }
}

Explained ExplainOne(const MeasuredRuns& runs, const Diagnosis& diagnosis, const OpPair& op) {
  Explained explained{
      .run = runs.id, .op = std::string(op.Either().name), .in_target = op.target != nullptr, .pairing = op.reason};
  if (op.Paired()) explained.golden_ops = GoldenNames(runs, op);
  for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
    const size_t index = runs.pairing.IndexOf(pair);
    const Assessment& assessment = diagnosis.values[index];
    const bool is_eager_detail = pair.target == nullptr && op.reason >= PairReason::kFused;
    if (is_eager_detail || IsEdgeOnly(pair) ||
        (!pair.HasTensor() && (assessment.state == State::kIdentical || !pair.Paired())))
      continue;
    const Difference difference = DifferenceOf(runs.pairing, runs.measurements, index);
    const Replay* replay = diagnosis.evidence.ReplayOf(index);
    explained.lines.push_back(
        {.label = Label(op.Either(), pair.Either()),
         .assessment = assessment,
         .error = difference.error > 0 ? difference.error : kUnknown,
         .replay = replay != nullptr ? std::optional(*replay) : std::nullopt,
         .skip_reason = assessment.state == State::kNotCompared ? SkipReason(runs, index) : "",
         .layout = LayoutOf(runs, pair),
         .edge = assessment.edge == kNoIndex ? "" : runs.target.NameOf(*runs.pairing.values[assessment.edge].target)});
  }
  return explained;
}

// Adds to the result the reasoning on each operator that the pattern names. Returns whether there was one.
bool Explain(const std::string& pattern, const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result) {
  bool matched = false;
  for (const OpPair& op : runs.pairing.ops) {
    // A tensor's name, as tensors.csv gives it, stands for its operator.
    const std::string_view name = op.Either().name;
    if (!Matches(pattern, name) && !(pattern.starts_with(name) && pattern[name.size()] == '.')) continue;
    matched = true;
    if (result.explained.size() < Result::kExplainedKept) {
      result.explained.push_back(ExplainOne(runs, diagnosis, op));
    } else {
      ++result.unexplained;
    }
  }
  return matched;
}

}  // namespace

std::string LayoutOf(const MeasuredRuns& runs, const ValuePair& pair) {
  if (runs.port) return runs.port->Words(runs.pairing.IndexOf(pair));
  if (runs.conversion) return runs.conversion->Words(runs.pairing.IndexOf(pair));
  const std::string own = pair.target != nullptr ? PlacementText(runs.target, *pair.target) : "";
  return own.empty() && pair.golden != nullptr ? PlacementText(runs.golden, *pair.golden) : own;
}

std::string SkipReason(const MeasuredRuns& runs, size_t pair_index) {
  if (const auto* unreadable = runs.measurements.Get<Unreadable>(pair_index)) return unreadable->message;
  const ValuePair& pair = runs.pairing.values[pair_index];
  if (pair.other_layout) {
    return "its elements are in another order than the golden's, and its statistics are NaN or missing; compare runs "
           "that stay finite, or leave it out with --ignore";
  }
  if (runs.measurements.basis == Detail::kElements) {
    return Format(
        "the {} names no file for it; dump all inputs and outputs with task \"tensor\" (tensors=True in Python)",
        pair.target->file.empty() ? "target" : "golden");
  }
  if (pair.target->HasStatistics() && pair.golden->HasStatistics())
    return "both sides hold NaN, which hides all else from the statistics; dump with task \"tensor\" (tensors=True in "
           "Python)";
  return Format("the {} has no statistics for it; dump with task \"tensor\" (tensors=True in Python)",
                pair.target->HasStatistics() ? "golden" : "target");
}

JudgedRuns::JudgedRuns(const MeasuredRuns& runs, const Settings& settings, WorkerPool& pool, const Inspector* inspector)
    : runs_(runs),
      settings_(settings),
      pool_(pool),
      of_ranks_(shard::InspectRanks(runs, pool)),
      inspector_(of_ranks_         ? of_ranks_.get()
                 : runs.port       ? runs.port.get()
                 : runs.conversion ? runs.conversion.get()
                                   : inspector),
      selection_(settings, runs) {
  diagnosis_.evidence = GatherEvidence(runs, settings, selection_, inspector_, pool);
}

const Judgement& JudgedRuns::Judge(History& history) {
  return static_cast<Judgement&>(diagnosis_) = JudgeRuns(runs_, diagnosis_.evidence, selection_, history);
}

UnitRecord JudgedRuns::MakeRecord() {
  UnitRecord record{.run = runs_.id, .matched = selection_.matched_patterns()};
  Result& share = record.share;
  const bool same_model = SameModel(runs_, diagnosis_);
  diagnosis_.findings = MakeFindings(runs_, diagnosis_.evidence, selection_, diagnosis_.faults, inspector_, pool_);
  if (same_model) share.findings = diagnosis_.findings;
  // Each walks over all values, and they need nothing of each other.
  Result noted;
  pool_.ForEach(4, [&](size_t walk) {
    if (walk == 0 && same_model) record.trace = TraceRank(runs_, diagnosis_);
    if (walk == 1 && same_model) NoteWarnings(runs_, diagnosis_, settings_, share.warnings);
    if (walk == 2) NoteGaps(runs_, diagnosis_, same_model, noted);
    if (walk == 3) CountValues(runs_, diagnosis_, share);
  });
  Tally(runs_, diagnosis_, share);
  if (same_model) MeasureResults(runs_, diagnosis_.evidence, pool_, share);
  RankQuantizedWeights(runs_, diagnosis_, share);
  AddMessages(noted.gaps, share.gaps);
  AddMessages(noted.warnings, share.warnings);
  NoteUnreadFiles(runs_, settings_, share, record.matched);
  if (runs_.port) AddMessages(port::MatchedPatterns(runs_.port->port(), settings_.ignore), record.matched);
  if (record.trace) diagnosis_.open = OpenPairs(*record.trace);
  for (const std::string& pattern : settings_.explain) {
    if (Explain(pattern, runs_, diagnosis_, share)) record.matched.push_back(pattern);
  }
  return record;
}

}  // namespace opdiff
