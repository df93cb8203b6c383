// Element-wise arithmetic with broadcasting, reductions, and operators that only move data.
#include <cmath>

#include "diagnose/replay/formula.h"

namespace opdiff::replay {
namespace {

constexpr Operand kOther = {1, "other"};

// The gradient of whichever operand is wanted, summed over the axes that it was broadcast along.
Array Either(Call& call, const Array& of_input, const Array& of_other) {
  Require(call.Wants(kInput) || call.Wants(kOther));
  return SumTo(call.Gradient() * (call.Wants(kInput) ? of_input : of_other), call.output().shape());
}

Array Scaled(Call& call) {
  constexpr Operand kAlpha = {2, "alpha"};
  return call.Has(kAlpha) ? call.Get(kOther) * call.Get(kAlpha) : call.Get(kOther);
}

Array Add(Call& call) { return call.Get(kInput) + Scaled(call); }
Array Subtract(Call& call) { return call.Get(kInput) - Scaled(call); }
Array Multiply(Call& call) { return call.Get(kInput) * call.Get(kOther); }

Array Divide(Call& call) {
  Require(!call.Has({2, "rounding_mode"}));
  return call.Get(kInput) / call.Get(kOther);
}

Array DivideBackward(Call& call) {
  const Array divisor = call.Get(kOther);
  return Either(call, 1 / divisor, -1 * call.Get(kInput) / (divisor * divisor));
}

Array Raise(const Array& base, double exponent) {
  if (exponent == 1) return base;
  if (exponent == 2 || exponent == 3) return Map(base, [=](double x) { return exponent == 2 ? x * x : x * x * x; });
  return Map(base, [=](double x) { return std::pow(x, exponent); });
}

Array Power(Call& call) { return Raise(call.Get(kInput), call.Number({1, "exponent"}, 1)); }

Array PowerBackward(Call& call) {
  const double exponent = call.Number({1, "exponent"}, 1);
  return call.Gradient() * exponent * Raise(call.Get(kInput), exponent - 1);
}

// The input's shape with 1 for each axis that is reduced.
Shape Reduced(Call& call, const Array& x) {
  const std::vector<int64_t> axes = call.Integers({1, "dim"});
  Shape shape = axes.empty() ? Shape(x.rank(), 1) : x.shape();
  for (const int64_t axis : axes) shape[x.Axis(axis)] = 1;
  return shape;
}

Array Sum(Call& call) { return SumTo(call.Get(kInput), Reduced(call, call.Get(kInput))); }
Array Mean(Call& call) { return MeanTo(call.Get(kInput), Reduced(call, call.Get(kInput))); }

Array SumBackward(Call& call) {
  const Array x = call.Get(kInput);
  return Broadcast(call.Gradient().Reshaped(Reduced(call, x)), x.shape());
}

Array MeanBackward(Call& call) {
  return SumBackward(call) *
         (static_cast<double>(call.Gradient().size()) / static_cast<double>(call.output().elements()));
}

// Only to one element for each channel.
Array GlobalAveragePool(Call& call) { return MeanTo(call.Get(kInput), call.ForwardShape()); }

Array Unchanged(Call& call) { return call.Get(kInput); }
Array UnchangedBackward(Call& call) { return call.Gradient(); }

constexpr Formula kFormulas[] = {
    {"add", Add,
     [](Call& call) {
       return Either(call, 1, call.Get({2, "alpha"}, 1));
     }},
    {"sub", Subtract,
     [](Call& call) {
       return Either(call, 1, -1 * call.Get({2, "alpha"}, 1));
     }},
    {"rsub", [](Call& call) { return call.Get(kOther) - call.Get(kInput); }},
    {"mul", Multiply, [](Call& call) { return Either(call, call.Get(kOther), call.Get(kInput)); }},
    {"div", Divide, DivideBackward},
    {"pow", Power, PowerBackward},
    {"sum", Sum, SumBackward},
    {"mean", Mean, MeanBackward},
    {"adaptiveavgpool2d", GlobalAveragePool},
    // While it is switched off. Otherwise the golden is not reproduced, and the formula is dropped.
    {"dropout", Unchanged, UnchangedBackward},
    {"identity", Unchanged, UnchangedBackward},
    {"flatten", Unchanged, UnchangedBackward},
    {"clone", Unchanged, UnchangedBackward},
    {"contiguous", Unchanged, UnchangedBackward},
};

}  // namespace

std::span<const Formula> ArithmeticFormulas() { return kFormulas; }

}  // namespace opdiff::replay
