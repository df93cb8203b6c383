#include "diagnose/finding.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"

namespace opdiff {
namespace {

// The innermost frame that is not the framework's own machinery.
std::optional<Frame> UserFrame(const Run& run, const Operator& op) {
  if (op.call_site == kNoIndex) return std::nullopt;
  for (const Frame& frame : run.call_sites[op.call_site]) {
    const auto within = [&](std::string_view folder) { return Contains(frame.file, folder); };
    if (!frame.file.empty() && !within("/torch/") && !within("/msprobe/") && !within("/torch_npu/") &&
        !within("-packages/mindspore/")) {
      return frame;
    }
  }
  return std::nullopt;
}

std::string Label(const Operator& op, const Value& value) {
  if (op.kind == OpKind::kSaved) return value.slot.empty() ? "tensor" : std::string(value.slot);
  constexpr std::string_view kRoles[] = {"input", "parameter", "output"};
  const std::string_view role =
      op.phase == Phase::kParameterGradient ? "gradient" : kRoles[static_cast<size_t>(value.role)];
  return value.slot.empty() ? std::string(role) : Format("{} {}", role, value.slot);
}

std::string Summary(const Value& value) {
  return value.IsTensor() ? "a tensor of shape " + ShapeText(value.shape()) : value.scalar.ToString();
}

std::string Particulars(const ValuePair& pair, const Difference& difference) {
  const Value& target = *pair.target;
  const Value& golden = *pair.golden;
  const auto statistic = [&](Statistic which) {
    return Format("{} is {:.6g}, against {:.6g} in the golden", Name(which),
                  target.statistics[which].Number().value_or(kUnknown),
                  golden.statistics[which].Number().value_or(kUnknown));
  };
  switch (difference.kind) {
    case Difference::Kind::kSize:
      return Format("has shape {}, against {} in the golden", ShapeText(target.shape()), ShapeText(golden.shape()));
    case Difference::Kind::kType:
    case Difference::Kind::kScalar:
      return Format("is {}, against {} in the golden", Summary(target), Summary(golden));
    case Difference::Kind::kNonFinite:
      if (difference.metrics == nullptr) return statistic(kMax) + "; " + statistic(kMin);
      return Format("NaN or infinity in {} of the target and {} of the golden",
                    Counted(difference.metrics->target_nonfinite, "element"),
                    Grouped(difference.metrics->golden_nonfinite));
    default:
      if (difference.metrics != nullptr) return "";
      return difference.error > 0 ? statistic(difference.WorstStatistic()) : "the checksums differ";
  }
}

Pattern FirstPattern(const Difference& difference, Cause cause) {
  if (cause == Cause::kInputData) return Pattern::kInput;
  if (cause == Cause::kWeight || cause == Cause::kArgument) return Pattern::kParameter;
  return difference.kind == Difference::Kind::kNonFinite ? Pattern::kNonFinite : Pattern::kOther;
}

}  // namespace

Finding MakeFinding(const Run& target, const OpPair& op, const ValuePair& shown, const Difference& difference,
                    Cause cause) {
  const bool has_error =
      difference.kind == Difference::Kind::kNumeric || difference.kind == Difference::Kind::kNonFinite;
  Finding finding{.op = std::string(op.target->name),
                  .tensor = target.NameOf(*shown.target),
                  .label = Label(target.OperatorOf(*shown.target), *shown.target),
                  .cause = cause,
                  .pattern = FirstPattern(difference, cause),
                  .particulars = Particulars(shown, difference),
                  .error = has_error ? difference.error : kUnknown,
                  .call_site = UserFrame(target, *op.target)};
  if (op.golden != nullptr) finding.golden_ops.emplace_back(op.golden->name);
  return finding;
}

}  // namespace opdiff
