#include "diagnose/finding.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "run/entry_name.h"

namespace opdiff {
namespace {

std::string Summary(const Value& value) {
  if (value.IsTensor()) return "a tensor of shape " + ShapeText(value.shape());
  std::string text;
  value.scalar.type() == Scalar::Type::kText ? AppendPythonString(text, value.scalar.text())
                                             : value.scalar.AppendTo(text);
  return text;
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

std::vector<std::string> GoldenNames(const MeasuredRuns& runs, const OpPair& op) {
  const Run& golden = runs.golden;
  if (const auto index = static_cast<size_t>(&op - runs.pairing.ops.data()); index < runs.pairing.counterparts.size()) {
    const std::vector<std::string_view>& counterparts = runs.pairing.counterparts[index];
    if (!counterparts.empty()) return {counterparts.begin(), counterparts.end()};
  }
  if (op.golden == nullptr) return {};
  std::vector<std::string> names;
  for (const Operator* at = op.first_golden == kNoIndex ? op.golden : &golden.ops[op.first_golden]; at <= op.golden;
       ++at) {
    names.emplace_back(at->name);
  }
  return names;
}

Finding MakeFinding(const MeasuredRuns& runs, const OpPair& op, size_t pair_index, Cause cause) {
  const ValuePair& shown = runs.pairing.values[pair_index];
  const Operator& holder = runs.target.OperatorOf(*shown.target);
  const Difference difference = DifferenceOf(runs.pairing, runs.measurements, pair_index);
  const bool has_error =
      difference.kind == Difference::Kind::kNumeric || difference.kind == Difference::Kind::kNonFinite;
  return {.run = runs.id,
          .op = std::string(op.target->name),
          .op_type = std::string(op.target->type),
          .module = std::string(op.target->kind == OpKind::kModule ? op.target->stem : ""),
          .golden_ops = GoldenNames(runs, op),
          .tensor = runs.target.NameOf(*shown.target),
          .label = Label(holder, *shown.target),
          .seen_at = &holder == op.target ? "" : std::string(holder.name),
          .cause = cause,
          .pattern = FirstPattern(difference, cause),
          .particulars = shown.Paired() ? Particulars(shown, difference) : "",
          .error = has_error ? difference.error : kUnknown,
          .from_statistics = has_error && runs.measurements.basis != Detail::kElements,
          .in_graph = runs.target.compiled,
          .call_site = UserFrame(runs.target, holder),
          .module_path = ModulePath(runs.target, *op.target),
          .pair = static_cast<uint32_t>(pair_index)};
}

}  // namespace opdiff
