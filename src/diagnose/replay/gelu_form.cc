#include "diagnose/replay/gelu_form.h"

#include <algorithm>
#include <limits>

#include "base/format.h"
#include "diagnose/replay/replayer.h"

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

}  // namespace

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

}  // namespace opdiff
