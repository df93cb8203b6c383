#include "diagnose/findings.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/difference.h"
#include "diagnose/pattern/describe.h"
#include "run/operators.h"

namespace opdiff {
namespace {

bool IsSetting(const Value& value) {
  return value.role == Role::kInput && value.signature->kind == ValueKind::kOther && !value.scalar.IsNone() &&
         value.scalar.Number() != 0.0 && value.slot != "inplace" && !IsPlacement(value);
}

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

std::string OverflowText(const Overflow& overflow, const Value& value) {
  const std::string_view state = overflow.nonfinite == 0                   ? "stuck at 65504"
                                 : overflow.nonfinite == overflow.elements ? "infinite or NaN"
                                                                           : "infinite, NaN or stuck at 65504";
  const std::string golden =
      overflow.golden_magnitude > 0 ? Format(", where the golden reaches {:.6g}", overflow.golden_magnitude) : "";
  return Format("overflows float16: {} of {} {} {}{}", Grouped(overflow.elements), Counted(value.elements(), "element"),
                overflow.elements == 1 ? "is" : "are", state, golden);
}

std::string StepText(double times) {
  if (times == 0) return "the optimizer has not changed it since the last step, while the golden's did";
  if (std::isinf(times)) return "the optimizer has changed it since the last step, while the golden's did not";
  if (std::isnan(times)) return "the optimizer has changed it in another way than the golden's did";
  return Format("the optimizer has changed it by {:.2g} times as much as the golden's did", times);
}

Description KernelText(const KernelTrial& found) {
  return {found.sums_narrowly ? Pattern::kPrecision : ParsePattern(found.pattern),
          Format("in its kernel {}{}: {}", found.kernel, found.backward ? ", in the backward pass" : "",
                 found.sums_narrowly ? kNarrowSumWords : found.particulars)};
}

std::string NonFiniteText(const Value& value) {
  const double largest = value.statistics[kMax].Number().value_or(0);
  const std::string_view what = std::isnan(largest)          ? "NaN"
                                : largest == kLargestFloat16 ? "65504, where float16 saturates"
                                                             : "infinity";
  return Format("is the first tensor that holds {} ({} {})", what, value.DTypeName(), ShapeText(value.shape()));
}

class FindingMaker {
 public:
  FindingMaker(const MeasuredRuns& runs, const Evidence& evidence, const Selection& selection)
      : runs_(runs),
        evidence_(evidence),
        selection_(selection),
        golden_paired_(PairedInGolden(runs.pairing, runs.golden)) {
    for (const OpPair& op : runs.pairing.ops) {
      if (op.target == nullptr || op.target->kind != OpKind::kCall) continue;
      has_calls_ = true;
      pairs_calls_ = pairs_calls_ || op.golden != nullptr;
    }
  }

  // `seen` is what the tensors show, if they were looked at.
  Description Describe(const Fault& fault, const std::optional<Description>& seen) const {
    const Difference difference = DifferenceOf(runs_.pairing, runs_.measurements, fault.pair);
    Description description = seen ? *seen : FromMeasurements(fault, difference);
    if (difference.kind == Difference::Kind::kNonFinite || fault.symptom == Symptom::kOverflow)
      description.pattern = Pattern::kNonFinite;
    else if (fault.cause == Cause::kRandomness)
      description.pattern = Pattern::kOther;
    if (fault.symptom == Symptom::kFirstNonFinite) return {description.pattern, description.particulars, fault.symptom};
    if (fault.cause == Cause::kInputData) description.pattern = Pattern::kInput;
    if (fault.cause == Cause::kWeight || fault.cause == Cause::kArgument || fault.cause == Cause::kReplica)
      description.pattern = Pattern::kParameter;
    if (difference.kind == Difference::Kind::kNonFinite) description.symptom = Symptom::kNonFinite;
    if (fault.symptom != Symptom::kNone) description.symptom = fault.symptom;
    if (fault.of_ranks != nullptr) description.symptom = fault.of_ranks->symptom;
    return description;
  }

  Finding Make(const Fault& fault, const Description& own, const Insight& insight) const {
    const Run& run = runs_.target;
    const Operator& blamed = run.ops[fault.op];
    const Value& shown = *runs_.pairing.values[fault.pair].target;
    const Operator& holder = run.OperatorOf(shown);
    const Description& description = insight.description ? *insight.description : own;
    const bool is_renamed = !insight.op.empty() && insight.op_type.empty();
    const std::string op = insight.op.empty() ? std::string(blamed.name) : insight.op;
    const std::string tensor = run.NameOf(shown);
    std::vector<std::string> unchecked;
    unchecked.reserve(fault.unchecked.size());
    for (const uint32_t index : fault.unchecked) unchecked.emplace_back(run.ops[index].name);
    for (const Value& value : blamed.values) {
      if (fault.replay == nullptr && fault.cause == Cause::kKernel && value.role != Role::kOutput &&
          runs_.measurements.Get<Unreadable>(runs_.pairing.IndexOf(value)) != nullptr)
        unchecked.push_back(run.NameOf(value));
    }
    Finding finding{
        .run = {runs_.id.step, insight.rank ? insight.rank : runs_.id.rank, runs_.id.inputs},
        .op = op,
        .op_type = insight.op_type.empty() ? std::string(blamed.type) : insight.op_type,
        .module = std::string(blamed.kind == OpKind::kModule ? blamed.stem : ""),
        .golden_ops = GoldenNames(runs_, runs_.pairing.ops[fault.op]),
        .tensor = is_renamed && &holder == &blamed ? op + tensor.substr(holder.name.size()) : tensor,
        .label = Label(holder, shown),
        .seen_at = (insight.op_type.empty() ? &holder == &blamed : holder.name == op) ? "" : std::string(holder.name),
        .cause = insight.cause.value_or(fault.cause),
        .pattern = description.pattern,
        .particulars = description.particulars,
        .shards = insight.shards,
        .differences = run.compiled || fault.of_ranks != nullptr ? insight.differences : DifferencesAt(fault),
        .unchecked = std::move(unchecked),
        .error = fault.error,
        .expected_error = fault.expected_error,
        .input_error = fault.input_error,
        .inputs_inherit = fault.inputs_inherit,
        .replay = fault.replay != nullptr ? std::optional(*fault.replay) : std::nullopt,
        .from_statistics = !std::isnan(fault.error) && runs_.measurements.basis != Detail::kElements,
        .communicates = fault.communicates,
        .in_graph = run.compiled,
        .symptom = description.symptom,
        .at_input = &holder == &blamed && shown.role == Role::kInput && holder.phase != Phase::kParameterGradient,
        .at_gradient = holder.phase == Phase::kParameterGradient,
        .call_site = UserFrame(run, fault.of_ranks != nullptr ? blamed : holder),
        .has_calls = has_calls_,
        .module_path = insight.module_path ? insight.module_path : ModulePath(run, blamed),
        .port = insight.port,
        .view = insight.view,
        .pair = fault.pair};
    if (insight.port) {
      finding.call_site = insight.call_site;
      finding.golden_ops = insight.golden_ops;
      finding.unchecked = insight.unchecked;
      finding.in_graph = false;
    }
    return finding;
  }

 private:
  Description FromMeasurements(const Fault& fault, const Difference& difference) const {
    const ValuePair& pair = runs_.pairing.values[fault.pair];
    const auto plain = [](std::string particulars) { return Description{.particulars = std::move(particulars)}; };
    switch (fault.symptom) {
      case Symptom::kNone:
      case Symptom::kLoneArgument:
        break;
      case Symptom::kOverflow:
        return plain(OverflowText(evidence_.OverflowOf(fault.pair), *pair.target));
      case Symptom::kFlatOrder:
        return plain(Format("has shape {}, against {} in the golden, though their elements agree in flat order",
                            ShapeText(pair.target->shape()), ShapeText(pair.golden->shape())));
      case Symptom::kOtherScores:
        return plain(Format("the scores that go into its softmax are {:.2g}% off the golden's",
                            100 * evidence_.scores.at(fault.pair).error));
      case Symptom::kOtherMask:
        return plain(Format("{:.2g}% of its queries attend to other keys than the golden's",
                            100 * evidence_.scores.at(fault.pair).other_mask));
      case Symptom::kDrift:
        return {Pattern::kScale, "each module of this kind changes the scale a little, and all in one direction"};
      case Symptom::kFailsCheck:
        return KernelText(*evidence_.kernels.at(fault.pair));
      case Symptom::kFirstNonFinite:
        return {Pattern::kNonFinite, NonFiniteText(*pair.target)};
      case Symptom::kOtherStep:
        return plain(StepText(fault.step));
      case Symptom::kNoGradient:
        if (difference.kind == Difference::Kind::kType) break;
        return plain("gets no gradient, while the golden's does");
      case Symptom::kExtraGradient:
        return plain("gets a gradient, while the golden's does not");
      default:
        return plain(fault.of_ranks != nullptr ? "is wrong by the ranks' own records" : "");
    }
    if (fault.cause == Cause::kPrecision) {
      return {Pattern::kPrecision,
              Format("lower precision: it turns rounding into an error that leaves {} {:.0f}% off",
                     runs_.target.NameOf(*runs_.pairing.values[fault.ruined].target), 100 * fault.ruined_error)};
    }
    const bool measured =
        difference.kind == Difference::Kind::kIdentical || difference.kind == Difference::Kind::kNumeric;
    if (fault.cause == Cause::kTolerance && measured)
      return plain(
          MissedTolerance(runs_, evidence_.OutsideOf(fault.pair), fault.pair, *selection_.ToleranceOf(pair.target->op))
              .value_or(""));
    return {.particulars = pair.Paired() ? Particulars(pair, difference) : "",
            .symptom = difference.kind == Difference::Kind::kSize ? Symptom::kOtherSize : Symptom::kNone};
  }

  // The calls without a partner between `op` and the last paired call before it.
  std::vector<std::string> LoneCallsBefore(const Run& run, uint32_t op) const {
    std::vector<std::string> names;
    while (op-- > 0) {
      if (run.ops[op].kind != OpKind::kCall) continue;
      if (&run == &runs_.target ? runs_.pairing.ops[op].Paired() : golden_paired_[op]) break;
      names.emplace_back(run.ops[op].name);
    }
    std::ranges::reverse(names);
    return names;
  }

  // How the two models are built differently there.
  std::vector<std::string> DifferencesAt(const Fault& fault) const {
    const Pairing& pairing = runs_.pairing;
    std::vector<std::string> differences;
    if (fault.cause == Cause::kArgument && fault.symptom != Symptom::kNone)
      differences = LoneArguments(pairing, pairing.ops[fault.op]);
    const Operator& blamed = runs_.target.ops[fault.op];
    const uint32_t module = blamed.kind == OpKind::kModule ? fault.op : blamed.parent;
    if (module != kNoIndex && fault.cause != Cause::kInputData && OfOtherClasses(pairing.ops[module]))
      differences.push_back(ClassesText(pairing.ops[module]));
    // Unless some calls pair, one run may have been dumped without its calls.
    const ValuePair& shown = pairing.values[fault.pair];
    if (!pairs_calls_ || evidence_.in_lockstep || fault.cause != Cause::kUndumpedCode ||
        fault.symptom != Symptom::kNone || !shown.Paired())
      return differences;
    if (const auto own = LoneCallsBefore(runs_.target, shown.target->op); !own.empty())
      differences.push_back(Format("only the target calls {} before it", Listed(own)));
    if (const auto other = LoneCallsBefore(runs_.golden, shown.golden->op); !other.empty())
      differences.push_back(Format("only the golden calls {} before it", Listed(other)));
    return differences;
  }

  const MeasuredRuns& runs_;
  const Evidence& evidence_;
  const Selection& selection_;
  std::vector<bool> golden_paired_;
  bool has_calls_ = false;
  bool pairs_calls_ = false;
};

}  // namespace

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

std::vector<std::string> LoneArguments(const Pairing& pairing, const OpPair& op) {
  if (!op.Paired() || op.target->phase != Phase::kForward || op.target->traits->type != op.golden->traits->type)
    return {};
  std::vector<const ValuePair*> lone;
  for (const ValuePair& pair : pairing.ValuesOf(op)) {
    if (!pair.Paired() && IsSetting(pair.Either())) lone.push_back(&pair);
  }
  std::vector<std::string> texts;
  for (const ValuePair* pair : lone) {
    const bool in_target = pair->target != nullptr;
    const Value& value = pair->Either();
    const auto respelt = [&](const ValuePair* other) {
      return (other->target != nullptr) != in_target && other->Either().scalar == value.scalar;
    };
    if (std::ranges::any_of(lone, respelt)) continue;
    const std::string given = value.scalar.ToString();
    texts.push_back(Format("{} is {}, against {} in the golden", Label(*op.target, value),
                           in_target ? given : "left at its default", in_target ? "its default" : given));
  }
  return texts;
}

bool OfOtherClasses(const OpPair& op) {
  if (!op.Paired() || op.target->kind != OpKind::kModule || op.golden->kind != OpKind::kModule ||
      op.target->type == op.golden->type)
    return false;
  // A prefix such as Leaky or Log makes another function, so only these are passed over.
  const auto essence = [](std::string_view type) {
    std::string plain = PlainClass(type);
    for (const char* layer : {"linear", "embedding", "rmsnorm", "layernorm", "attention", "mlp"}) {
      if (plain.ends_with(layer)) return std::string(layer);
    }
    return plain;
  };
  return essence(op.target->type) != essence(op.golden->type);
}

std::string ClassesText(const OpPair& op) {
  return Format("the module's class is {}, against {} in the golden", op.target->type, op.golden->type);
}

std::vector<Finding> MakeFindings(const MeasuredRuns& runs, const Evidence& evidence, const Selection& selection,
                                  std::span<const Fault> faults, const Inspector* inspector, WorkerPool& pool) {
  if (faults.empty()) return {};
  const FindingMaker maker(runs, evidence, selection);
  const std::vector<std::optional<Description>> seen = DescribePatterns(runs, evidence, faults, pool);
  std::vector<Description> descriptions(faults.size());
  std::ranges::transform(faults, seen, descriptions.begin(), std::bind_front(&FindingMaker::Describe, &maker));
  const std::vector<Insight> insights =
      inspector != nullptr ? inspector->Describe(faults, descriptions, pool) : std::vector<Insight>(faults.size());
  std::vector<Finding> findings;
  findings.reserve(faults.size());
  std::vector<size_t> by_fault(faults.size());
  for (size_t index = 0; index < faults.size(); ++index) {
    Finding finding = maker.Make(faults[index], descriptions[index], insights[index]);
    by_fault[index] = findings.size();
    if (const std::optional<size_t> first = insights[index].repeats) {
      findings[by_fault[*first]].places.push_back({finding.run, finding.op, finding.tensor});
    } else {
      findings.push_back(std::move(finding));
    }
  }
  return findings;
}

Finding MakeFinding(const ReplicaFault& fault) {
  // The tensor's name is its operator's, its role unless it is a gradient, and its slot.
  std::string_view slot = std::string_view(fault.tensor).substr(std::min(fault.tensor.size(), fault.op.size() + 1));
  std::string_view role = "gradient";
  if (!fault.is_gradient) {
    role = slot.substr(0, slot.find('.'));
    slot.remove_prefix(std::min(slot.size(), role.size() + 1));
  }
  return {.run = fault.run,
          .op = fault.op,
          .tensor = fault.tensor,
          .label = Format("{}{}{}", role == "parameters" ? "parameter" : role, slot.empty() ? "" : " ", slot),
          .cause = Cause::kReplica,
          .pattern = fault.is_weight ? Pattern::kParameter : Pattern::kOther,
          .error = fault.error,
          .from_statistics = fault.from_statistics,
          .communicates = !fault.is_weight && !fault.is_gradient,
          .at_gradient = fault.is_gradient,
          .module_path = fault.module_path ? fault.module_path : ModulePath(ParseEntryName(fault.op)),
          .pair = fault.pair};
}

}  // namespace opdiff
