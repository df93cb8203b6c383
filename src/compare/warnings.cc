#include "compare/warnings.h"

#include <algorithm>
#include <map>

#include "base/format.h"
#include "base/text.h"
#include "compare/gaps.h"
#include "diagnose/quantization.h"
#include "diagnose/records.h"

namespace opdiff {
namespace {

constexpr double kLargeError = 0.3;

enum class Warning : uint8_t {
  kCloseCall,
  kPassing,
  kAbsorbed,
  kSharedOverflow,
  kSharedNan,
  kUnused,
  kOtherForm,
  kUnverified,
  kArgument,
  kAfterIgnored,
  kLarge,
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
  if (!pair.Paired()) return std::nullopt;
  if (assessment.reason == Reason::kCloseCall) return Warning::kCloseCall;
  if (assessment.reason == Reason::kAbsorbed) return Warning::kAbsorbed;
  const auto floats = [](const Value* value) { return IsFloat(value->dtype().value_or(DType::kBool)); };
  const bool guessed = runs.pairing.ops[pair.target->op].reason == PairReason::kValues;
  if (assessment.reason == Reason::kOtherForm && floats(pair.target) && floats(pair.golden) && !guessed)
    return Warning::kOtherForm;
  if (assessment.reason == Reason::kUnused) return Warning::kUnused;
  if (assessment.reason == Reason::kPassing) return Warning::kPassing;
  if (assessment.reason == Reason::kNoEffect && !diagnosis.Fails()) return Warning::kArgument;
  if (assessment.reason == Reason::kAfterIgnored) return Warning::kAfterIgnored;
  if (assessment.state > State::kRounding || !pair.target->IsTensor()) return std::nullopt;
  if (SharesNan(runs, diagnosis, index)) return Warning::kSharedNan;
  const bool grown = !diagnosis.Fails() && assessment.state == State::kRounding &&
                     assessment.expected_error > kLargeError &&
                     (assessment.reason == Reason::kNone || assessment.reason == Reason::kReplayed);
  if (grown && DifferenceOf(runs.pairing, runs.measurements, index).error > kLargeError) return Warning::kLarge;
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
    case Warning::kUnused:
      return "it is NaN or wholly different, but its module's result agrees, so it is taken for memory that nobody has "
             "written";
    case Warning::kLarge:
      return "rounding has grown past 30% here, step by step, so only replay could still find a fault; for a sharper "
             "answer, compare in a wider type";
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

// Equally many ranks are not read beforehand to see how they share the work.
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

}  // namespace

void NoteWarnings(const MeasuredRuns& runs, const Diagnosis& diagnosis, const Settings& settings, UnitRecord& record) {
  std::vector<std::string>& warnings = record.share.warnings;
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
    (warning == Warning::kLarge ? record.unless_found : warnings)
        .push_back(Format("{}{}{}: {}", one_of_many ? runs.id.ToString() + ", " : "", runs.target.NameOf(*pair.target),
                          AndMore(where.more), Word(warning, pair)));
  }
}

}  // namespace opdiff
