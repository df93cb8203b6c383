#include "diagnose/blame.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "diagnose/finding.h"

namespace opdiff {
namespace {

using Kind = Difference::Kind;

// An error may be this many times what came before it. Undumped code may be several operators, so inputs get more.
constexpr double kOutputFactor = 3;
constexpr double kInputFactor = 4;

// Wide types gather several roundings in every sum.
double Floor(std::optional<DType> dtype) {
  if (!dtype) return 0;
  return UnitRoundoff(*dtype) * (Info(*dtype).precision_bits > 11 ? 8 : 1);
}

double Floor(const ValuePair& pair) { return std::max(Floor(pair.target->dtype()), Floor(pair.golden->dtype())); }

std::optional<DType> NarrowestFloat(const Pairing& pairing) {
  std::optional<DType> narrowest;
  for (const ValuePair& pair : pairing.values) {
    for (const Value* value : {pair.target, pair.golden}) {
      const std::optional<DType> dtype = value != nullptr ? value->dtype() : std::nullopt;
      // 8-bit floats hold single tensors; a run does not compute in them throughout.
      if (dtype && SizeOf(*dtype) > 1 && Floor(dtype) > Floor(narrowest)) narrowest = dtype;
    }
  }
  return narrowest;
}

class Walk {
 public:
  Walk(const Run& target, const Run& golden, const Pairing& pairing, const Measurements& measurements)
      : target_(target),
        pairing_(pairing),
        measurements_(measurements),
        independent_(target.independent || golden.independent) {
    diagnosis_.values.resize(pairing.values.size());
    diagnosis_.precision = NarrowestFloat(pairing);
  }

  Diagnosis Finish() && {
    for (const OpPair& op : pairing_.ops) {
      input_error_ = kUnknown;
      for (const ValuePair& pair : pairing_.ValuesOf(op)) diagnosis_.values[pairing_.IndexOf(pair)] = Assess(op, pair);
    }
    return std::move(diagnosis_);
  }

 private:
  Assessment Assess(const OpPair& op, const ValuePair& pair) {
    if (!pair.Whole()) return {pair.target != nullptr ? State::kTargetOnly : State::kGoldenOnly};
    const Difference difference = DifferenceOf(pairing_, measurements_, pairing_.IndexOf(pair));
    if (difference.kind == Kind::kSkipped) return {State::kNotCompared};
    const Value& value = *pair.target;
    if (difference.kind == Kind::kScalar && (IsDevice(value) || value.signature->type == "torch.dtype"))
      return {State::kIgnored};
    if (value.IsTensor() && Contains(op.target->type, "empty")) return {State::kIgnored};

    const double expected = Expected(pair);
    const bool exact_type = value.dtype() && pair.golden->dtype() && Floor(pair) == 0;
    const bool explained = difference.kind == Kind::kIdentical ||
                           (difference.kind == Kind::kNumeric && !exact_type && difference.error <= expected);
    if (value.IsTensor() && value.role == Role::kInput) input_error_ = std::fmax(input_error_, difference.error);
    if (value.role == Role::kOutput && explained) seen_output_ = true;
    if (explained) {
      if (!independent_ && diagnosis_.findings.empty()) baseline_ = std::max(baseline_, difference.error);
      return {difference.kind == Kind::kIdentical ? State::kIdentical : State::kRounding, expected};
    }
    if (!independent_ && !diagnosis_.findings.empty()) return {State::kInherited, expected};
    Finding& finding =
        diagnosis_.findings.emplace_back(MakeFinding(target_, op, pair, difference, CauseOf(op, value, difference)));
    finding.expected_error = exact_type ? 0 : expected;
    if (value.role == Role::kOutput) finding.input_error = input_error_;
    return {State::kFaulty, finding.expected_error};
  }

  double Expected(const ValuePair& pair) const {
    if (independent_) return Floor(pair);
    const double floor = std::max(Floor(pair), Floor(diagnosis_.precision));
    if (pair.target->role == Role::kParameter) return kOutputFactor * floor;
    const bool wide = pair.target->role == Role::kInput || measurements_.basis != Detail::kElements;
    return (wide ? kInputFactor : kOutputFactor) * (baseline_ + floor);
  }

  Cause CauseOf(const OpPair& op, const Value& value, const Difference& difference) const {
    if (difference.kind == Kind::kSize || difference.kind == Kind::kType) return Cause::kShape;
    if (op.target->kind == OpKind::kSaved) return Cause::kTensor;
    if (value.role == Role::kOutput) return Cause::kKernel;
    if (!value.IsTensor()) return Cause::kArgument;
    if (value.role == Role::kParameter) return Cause::kWeight;
    return seen_output_ ? Cause::kUndumpedCode : Cause::kInputData;
  }

  const Run& target_;
  const Pairing& pairing_;
  const Measurements& measurements_;
  const bool independent_;
  Diagnosis diagnosis_;
  double baseline_ = 0;  // The largest error accepted so far.
  double input_error_ = kUnknown;
  bool seen_output_ = false;
};

}  // namespace

Diagnosis Blame(const Run& target, const Run& golden, const Pairing& pairing, const Measurements& measurements) {
  return Walk(target, golden, pairing, measurements).Finish();
}

}  // namespace opdiff
