// Element-wise arithmetic with broadcasting, reductions, and operators that return their input.
#include <cmath>

#include "diagnose/replay/formula.h"

namespace opdiff::replay {
namespace {

constexpr Operand kOther = {1, "other"};
constexpr Operand kAlpha = {2, "alpha"};

// The gradient of whichever operand is wanted, summed over the axes that it was broadcast along.
Array Either(Call& call, const Array& of_input, const Array& of_other) {
  Require(call.Wants(kInput) || call.Wants(kOther));
  return SumTo(call.Gradient() * (call.Wants(kInput) ? of_input : of_other), call.output().shape());
}

Array Scaled(Call& call, Operand operand) {
  return call.Has(kAlpha) ? call.Get(operand) * call.Get(kAlpha) : call.Get(operand);
}

Array Add(Call& call) { return call.Get(kInput) + Scaled(call, kOther); }
Array Subtract(Call& call) { return call.Get(kInput) - Scaled(call, kOther); }
Array SubtractFromOther(Call& call) { return call.Get(kOther) - Scaled(call, kInput); }
Array Multiply(Call& call) { return call.Get(kInput) * call.Get(kOther); }

Array Divide(Call& call) { return call.Get(kInput) / call.Get(kOther); }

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
  call.Ignore({{2, "keepdim"}, {3, "keepdims"}, {kNoPosition, "keep_dims"}});
  call.IgnoreCast({kNoPosition, "dtype"});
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
Array GlobalAveragePool(Call& call) {
  call.Ignore({{1, "output_size"}});
  return MeanTo(call.Get(kInput), call.ForwardShape());
}

Array Unchanged(Call& call) { return call.Get(kInput); }
Array UnchangedBackward(Call& call) { return call.Gradient(); }

Array Flatten(Call& call) {
  call.Ignore({{1, "start_dim"}, {2, "end_dim"}});
  // MindSpore takes the order of the elements in that place.
  if (call.IsText({1, "order"})) call.Mode({1, "order"}, {"C"});
  return Unchanged(call);
}

Array Copy(Call& call) {
  call.Ignore({{kNoPosition, "memory_format"}});
  return Unchanged(call);
}

// Only while it is switched off. A module does not say; if it is on, the golden is not reproduced.
Array Dropout(Call& call) {
  const bool training = call.Flag({2, call.Has({kNoPosition, "train"}) ? "train" : "training"}, true);
  Require(call.IsModule() || call.Number({1, "p"}, 0.5) == 0 || !training);
  call.Ignore({{3, "inplace"}, {kNoPosition, "seed"}});
  return Unchanged(call);
}

constexpr Formula kFormulas[] = {
    {"add", Add, [](Call& call) { return Either(call, 1, call.Get(kAlpha, 1)); }},
    {"sub", Subtract, [](Call& call) { return Either(call, 1, -1 * call.Get(kAlpha, 1)); }},
    {"rsub", SubtractFromOther, [](Call& call) { return Either(call, -1 * call.Get(kAlpha, 1), 1); }},
    {"mul", Multiply, [](Call& call) { return Either(call, call.Get(kOther), call.Get(kInput)); }},
    {"div", Divide, DivideBackward},
    {"pow", Power, PowerBackward},
    {"sum", Sum, SumBackward},
    {"mean", Mean, MeanBackward},
    {"adaptiveavgpool2d", GlobalAveragePool},
    {"dropout", Dropout, UnchangedBackward},
    {"identity", Unchanged, UnchangedBackward},
    {"flatten", Flatten, UnchangedBackward},
    {"clone", Copy, UnchangedBackward},
    {"contiguous", Copy, UnchangedBackward},
};

}  // namespace

std::span<const Formula> ArithmeticFormulas() { return kFormulas; }

}  // namespace opdiff::replay
