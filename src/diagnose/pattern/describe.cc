#include "diagnose/pattern/describe.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include "base/format.h"
#include "diagnose/diagnosis.h"
#include "diagnose/difference.h"
#include "diagnose/findings.h"
#include "diagnose/pattern/shapes.h"
#include "diagnose/replay/narrowing.h"
#include "diagnose/replay/replayer.h"
#include "opdiff/error.h"
#include "run/operators.h"

namespace opdiff {
namespace {

using replay::GeluForm;

// These are the operators whose form is a choice.
bool IsGelu(const Operator& op) {
  const replay::Formula* formula = replay::FindFormula(op);
  return formula != nullptr && formula->type.starts_with("gelu");
}

constexpr double kNever = std::numeric_limits<double>::infinity();

// The form that reproduces the output to within rounding, and clearly better than the others do. Most faults are of
// another kind, so a form is given up once it is too far from an output of that norm.
template <typename Prepare>
std::optional<GeluForm> FormOf(const Value& output, double norm, Prepare prepare) {
  constexpr double kClearly = 4;
  const double limit = std::max(2 * UnitRoundoff(output.dtype().value_or(DType::kFloat32)), replay::kLeastLimit);
  std::vector<std::pair<double, GeluForm>> errors;
  for (const GeluForm form : {GeluForm::kExact, GeluForm::kTanh, GeluForm::kSigmoid}) {
    const std::optional<replay::PreparedReplay> attempt = prepare(replay::ReplayOptions{.gelu = form});
    const auto residual = attempt ? Evaluate(*attempt, kClearly * limit * norm) : std::nullopt;
    errors.emplace_back(residual ? residual->error : kNever, form);
  }
  std::ranges::sort(errors);
  const auto [error, form] = errors[0];
  return error <= limit && error < errors[1].first / kClearly ? std::optional(form) : std::nullopt;
}

std::string_view NameOf(GeluForm form) {
  return form == GeluForm::kExact ? "exact" : form == GeluForm::kTanh ? "tanh" : "sigmoid";
}

// The finding's particulars, if its operator is a GELU that rightly computes another form than the golden does. Where
// the golden has no GELU there, the form that was asked for stands in for it.
std::optional<std::string> DescribeGeluForms(const MeasuredRuns& runs, const Evidence& evidence, const Fault& fault) {
  const ValuePair& pair = runs.pairing.values[fault.pair];
  if (pair.target == nullptr || pair.target->role != Role::kOutput || !IsGelu(runs.target.OperatorOf(*pair.target)))
    return std::nullopt;
  const Replayer replayer(runs, evidence);
  const auto* metrics = runs.measurements.Get<Metrics>(fault.pair);
  const double norm = metrics != nullptr ? std::max(metrics->target_norm, metrics->golden_norm) : kNever;
  const auto own =
      FormOf(*pair.target, norm, [&](const auto& options) { return replayer.Prepare(*pair.target, options); });
  if (!own) return std::nullopt;
  const std::string computes = Format("another form of GELU: it computes the {} form", NameOf(*own));
  if (pair.golden == nullptr || !IsGelu(runs.golden.OperatorOf(*pair.golden)))
    return fault.replay != nullptr ? std::optional(computes + ", which was not asked for") : std::nullopt;
  const auto golden =
      FormOf(*pair.golden, norm, [&](const auto& options) { return replayer.PrepareGolden(*pair.golden, options); });
  if (!golden || golden == own) return std::nullopt;
  return Format("{}, and the golden the {} one", computes, NameOf(*golden));
}

using pattern::Found;
using pattern::Subject;
using replay::Array;

// Findings beyond these many are not shown on the screen, or are places of one fault.
constexpr size_t kDescribedOfAType = 4;
constexpr size_t kDescribedInAll = 64;

// Tries the patterns in turn. `narrowed_inside` tests what only a formula can.
Description Recognise(const Subject& subject, std::optional<DType> dtype, const Shape* reference_shape,
                      const std::function<Found()>& narrowed_inside) {
  const pattern::Survey survey = TakeSurvey(subject);
  Found found = NonFinite(subject, survey);
  if (!found && reference_shape != nullptr) found = OtherAxes(subject, survey, *reference_shape);
  // A few huge elements can also be the tip of a region.
  if (!found && survey.bad.count <= 2 * pattern::Survey::kWorstKept) found = Outliers(subject, survey);
  if (!found && survey.masks_differ == 0 && survey.all.count > 1) found = pattern::ScaleOrOffset(survey.all);
  if (!found) found = Transposed(subject, survey);
  if (!found) found = Permuted(subject, survey);
  if (!found && dtype) found = Narrowed(survey, *dtype);
  if (!found) found = narrowed_inside();
  if (!found) found = Region(subject, survey);
  if (!found) found = Outliers(subject, survey);
  return found ? *found : Unshaped(subject, survey);
}

class Describer {
 public:
  // Without `replays`, no finding may have one.
  Describer(const MeasuredRuns& runs, const Evidence& evidence, bool replays)
      : runs_(runs), evidence_(evidence), replayer_(replays ? std::make_unique<Replayer>(runs, evidence) : nullptr) {}

  Found Describe(const Fault& fault) const {
    const ValuePair& pair = runs_.pairing.values[fault.pair];
    if (pair.Paired() && runs_.measurements.basis != Detail::kElements)
      return pattern::FromStatistics(*pair.target, *pair.golden);
    if (const auto forms = DescribeGeluForms(runs_, evidence_, fault))
      return Description{Pattern::kOther, *forms, Symptom::kOtherGeluForm};
    const auto* metrics = runs_.measurements.Get<Metrics>(fault.pair);
    // A pure scale shows in the measurements, and a large tensor need not be read again for it.
    if (metrics != nullptr && metrics->elements > replay::kBlock && metrics->nonfinite_mismatches == 0 &&
        fault.replay == nullptr) {
      const FitSums fit = FitOf(*metrics);
      if (fit.ScaleShare() > 0.999 && std::abs(fit.Factor()) > 1e-3) return pattern::ScaleOrOffset(fit);
    }
    const std::optional<Subject> subject = SubjectOf(fault, pair, metrics);
    if (!subject) return std::nullopt;
    const bool by_formula = fault.replay != nullptr && fault.replay->reference == Reference::kFormula;
    const Description seen =
        Recognise(*subject, pair.target->dtype(), pair.Paired() && !by_formula ? &pair.golden->shape() : nullptr, [&] {
          const Found found = by_formula ? NarrowedOperands(*pair.target, *fault.replay) : std::nullopt;
          return found || !by_formula ? found : NarrowedSum(*pair.target, *fault.replay);
        });
    const bool is_shapeless = seen.pattern == Pattern::kOther || seen.pattern == Pattern::kOutliers;
    if (!is_shapeless || !by_formula || !MayBeNarrowSum(*pair.target, *fault.replay)) return seen;
    return Description{Pattern::kPrecision, std::string(kNarrowSumWords)};
  }

 private:
  // PyTorch's CPU kernels for norms add each row's share to a gradient of 16 bits. A sum of n terms that is rounded at
  // each step is off by up to about sqrt(n) roundings, in no particular shape.
  bool MayBeNarrowSum(const Value& output, const Replay& failed) const {
    const Operator& op = runs_.target.OperatorOf(output);
    const Value* incoming = op.phase == Phase::kBackward ? FirstTensor(op, Role::kInput) : nullptr;
    if (incoming == nullptr || output.shape().size() != 1 || !output.dtype() || SizeOf(*output.dtype()) > 2)
      return false;
    const double terms = static_cast<double>(incoming->elements()) / static_cast<double>(output.elements());
    return failed.error > failed.limit && failed.error <= 2 * std::sqrt(terms) * UnitRoundoff(*output.dtype());
  }

  static FitSums FitOf(const Metrics& metrics) {
    const double reference = metrics.golden_norm * metrics.golden_norm;
    const double error = metrics.distance * metrics.distance;
    return {.count = static_cast<double>(metrics.elements),
            .error_squared = error,
            .correlation = (metrics.target_norm * metrics.target_norm - reference - error) / 2,
            .reference_squared = reference};
  }

  std::optional<Subject> SubjectOf(const Fault& fault, const ValuePair& pair, const Metrics* metrics) const {
    // A mask on one side only swamps that side's norm.
    const double norm = metrics != nullptr ? metrics->golden_norm > 1e30 ? metrics->target_norm : metrics->golden_norm
                                           : pair.target->statistics[kNorm].Number().value_or(0);
    const double rms = norm / std::sqrt(static_cast<double>(pair.target->elements()));
    if (fault.replay != nullptr && fault.replay->reference == Reference::kFormula &&
        (metrics == nullptr || metrics->nonfinite_mismatches == 0)) {
      const std::optional<replay::PreparedReplay> attempt =
          replayer_->Prepare(*pair.target, {.variant = fault.replay->variant, .whole = true});
      if (attempt && !attempt->partial && Usable(*attempt))
        return Subject{attempt->recorded, attempt->computed, rms, fault.replay->limit};
    }
    if (metrics == nullptr) return std::nullopt;
    const auto [actual, reference] = OpenMeasured(runs_, fault.pair);
    return Subject{Array::Of(actual).Reshaped(pair.target->shape()),
                   Array::Of(reference).Reshaped(pair.target->shape()), rms,
                   std::isfinite(fault.expected_error) ? fault.expected_error : 0};
  }

  // Computes it once, since several tests read it.
  static bool Usable(const replay::PreparedReplay& attempt) {
    try {
      double first = 0;
      attempt.computed.size() <= replay::kMaxHeld ? void(attempt.computed.Whole())
                                                  : attempt.computed.Fill(0, 1, &first);
      return true;
    } catch (const replay::CannotReplay&) {
      return false;
    }
  }

  // Rounding an operand to b mantissa bits gives an error near 2^-b / 5. Tries the widths around that.
  Found NarrowedOperands(const Value& output, const Replay& failed) const {
    const Operator& forward = *replayer_->ForwardOf(runs_.target.OperatorOf(output));
    const double norm = output.statistics[kNorm].Number().value_or(0);
    if (!(failed.error > 1e-6 && failed.error < 0.3)) return std::nullopt;
    const int guess = static_cast<int>(std::lround(-std::log2(5 * failed.error)));
    std::vector<const Value*> operands = {nullptr};
    for (const Value& value : forward.values) {
      if (value.role != Role::kOutput && value.shape().size() >= 2 && operands.size() < 4) operands.push_back(&value);
    }
    for (const int bits : {guess, guess + 1, guess + 2, guess - 1, guess + 3}) {
      for (size_t i = 0; bits > 0 && i < 2 * operands.size(); ++i) {
        const Value* operand = operands[i / 2];
        const auto attempt = replayer_->Prepare(
            output, {.variant = failed.variant, .mantissa_bits = bits, .rounded = operand, .truncates = i % 2 == 1});
        const double most_left =
            std::max(std::sqrt(1 - pattern::kExplained) * failed.error, std::min(failed.limit, failed.error / 2));
        const auto residual = attempt ? Evaluate(*attempt, 2 * most_left * norm) : std::nullopt;
        if (!residual || residual->error > most_left) continue;
        return Description{Pattern::kPrecision,
                           Format("lower precision: it is right if {} first {} to {}",
                                  operand == nullptr ? "its operands are" : Label(forward, *operand) + " is",
                                  i % 2 == 1 ? "cut" : "rounded", pattern::FormatWithBits(bits))};
      }
    }
    return std::nullopt;
  }

  // PyTorch's plain CPU convolution adds each sample's share to a gradient of 16 bits.
  Found NarrowedSum(const Value& output, const Replay& failed) const {
    const Operator& own = runs_.target.OperatorOf(output);
    const Operator* forward = replayer_->ForwardOf(own);
    const replay::Formula* formula = replay::FindFormula(*forward);
    if (&own == forward || formula == nullptr || !formula->type.starts_with("conv") ||
        formula->type.starts_with("convtranspose") || output.shape().size() < 3)
      return std::nullopt;
    const auto backward = std::ranges::find_if(runs_.target.ops, [&](const Operator& op) {
      return op.phase == Phase::kBackward && replayer_->ForwardOf(op) == forward;
    });
    if (backward == runs_.target.ops.end()) return std::nullopt;
    uint32_t variants = 1;
    const auto attempt =
        replay::Prepare({"", nullptr, replay::NarrowlySummedFilters}, {&runs_.target, forward, &*backward, &output},
                        {.variant = failed.variant, .whole = true}, variants);
    const double most_left = std::min(failed.limit, failed.error / 3);
    const double norm = output.statistics[kNorm].Number().value_or(0);
    const auto residual = attempt ? Evaluate(*attempt, 2 * most_left * norm) : std::nullopt;
    if (!residual || residual->error > most_left) return std::nullopt;
    return Description{Pattern::kPrecision,
                       Format("lower precision: it is right if the sum over the batch is kept in {}, as PyTorch's "
                              "plain CPU kernel does",
                              Name(output.dtype().value_or(DType::kFloat32)))};
  }

  const MeasuredRuns& runs_;
  const Evidence& evidence_;
  std::unique_ptr<const Replayer> replayer_;  // Making one goes through both runs.
};

}  // namespace

std::string_view Name(Pattern pattern) {
  constexpr std::string_view kNames[] = {"input",       "parameter", "nonfinite", "scale",     "offset", "transpose",
                                         "permutation", "region",    "outliers",  "precision", "other"};
  return kNames[static_cast<size_t>(pattern)];
}

Pattern ParsePattern(std::string_view name) {
  auto pattern = Pattern::kInput;
  while (pattern != Pattern::kOther && Name(pattern) != name)
    pattern = static_cast<Pattern>(static_cast<int>(pattern) + 1);
  return pattern;
}

Description DescribeError(const TensorPtr& actual, const TensorPtr& reference, double rms, double noise) {
  if (IsComplex(actual->dtype())) return {};
  const Subject subject{Array::Of(actual), Array::Of(reference).Reshaped(actual->shape()), rms, noise};
  return Recognise(subject, actual->dtype(), nullptr, [] { return Found(); });
}

std::vector<std::optional<Description>> DescribePatterns(const MeasuredRuns& runs, const Evidence& evidence,
                                                         std::span<const Fault> faults, WorkerPool& pool) {
  std::vector<size_t> chosen;
  std::map<std::pair<std::string_view, Cause>, size_t> seen;
  for (size_t index = 0; index < faults.size() && chosen.size() < kDescribedInAll; ++index) {
    const Fault& fault = faults[index];
    const bool has_tensors = fault.replay != nullptr || !std::isnan(fault.error);
    const bool is_plain = fault.cause != Cause::kTolerance && fault.cause != Cause::kPrecision &&
                          (fault.symptom == Symptom::kNone || fault.symptom == Symptom::kLoneArgument);
    if (has_tensors && is_plain && ++seen[{runs.target.ops[fault.op].type, fault.cause}] <= kDescribedOfAType)
      chosen.push_back(index);
  }
  std::vector<Found> found(faults.size());
  if (chosen.empty()) return found;
  const Describer describer(runs, evidence,
                            std::ranges::any_of(chosen, [&](size_t index) { return faults[index].replay != nullptr; }));
  pool.ForEach(chosen.size(), [&](size_t task) {
    try {
      found[chosen[task]] = describer.Describe(faults[chosen[task]]);
    } catch (const replay::CannotReplay&) {
      // The fault stands without a pattern.
    } catch (const Error&) {
      // Likewise, if a file has gone since it was measured.
    }
  });
  return found;
}

}  // namespace opdiff
