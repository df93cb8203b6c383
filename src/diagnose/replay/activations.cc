// Functions of one element.
#include <cmath>
#include <numbers>

#include "diagnose/replay/formula.h"

namespace opdiff::replay {
namespace {

using Curve = std::function<double(double)>;

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double HardSigmoid(double x) { return std::clamp(x / 6 + 0.5, 0.0, 1.0); }
double Softplus(double x) { return x > 20 ? x : std::log1p(std::exp(x)); }
double Silu(double x) { return x * Sigmoid(x); }
double QuickGelu(double x) { return x * Sigmoid(1.702 * x); }
double ExactGelu(double x) { return x * 0.5 * std::erfc(-x / std::numbers::sqrt2); }
double TanhGelu(double x) {
  return x * Sigmoid(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (x + 0.044715 * x * x * x));
}
// Twice as fast as std::tanh, and as good but for the last digits.
double Tanh(double x) { return std::abs(x) < 0.01 ? std::tanh(x) : 2 * Sigmoid(2 * x) - 1; }
double Relu(double x) { return x < 0 ? 0 : x; }
double Relu6(double x) { return std::clamp(x, 0.0, 6.0); }
double HardSwish(double x) { return x * HardSigmoid(x); }
double Mish(double x) { return x * std::tanh(Softplus(x)); }
double Negate(double x) { return -x; }
double Square(double x) { return x * x; }
double Reciprocal(double x) { return 1 / x; }
double Root(double x) { return std::sqrt(x); }
double InverseRoot(double x) { return 1 / std::sqrt(x); }
double Exponential(double x) { return std::exp(x); }
double Logarithm(double x) { return std::log(x); }
double Sine(double x) { return std::sin(x); }
double Cosine(double x) { return std::cos(x); }
double Magnitude(double x) { return std::abs(x); }
double Sign(double x) { return x > 0 ? 1 : x < 0 ? -1 : 0; }
double ErrorFunction(double x) { return std::erf(x); }

// Working in place does not change the result.
void AllowInPlace(Call& call, int position) { call.Flag({position, "inplace"}, false); }

Curve Gelu(Call& call) {
  constexpr std::array kByForm = {ExactGelu, TanhGelu, QuickGelu};
  const bool asks_tanh = call.Mode({1, "approximate"}, {"none", "tanh"}) == "tanh";
  if (const std::optional<GeluForm> form = call.assumed_gelu()) return kByForm[static_cast<size_t>(*form)];
  return call.IsModule() ? kByForm[call.Choose(kByForm.size())] : asks_tanh ? TanhGelu : ExactGelu;
}

Curve LeakyRelu(Call& call) {
  AllowInPlace(call, 2);
  const double slope = call.Setting({1, "negative_slope"}, {0.01, 0.1, 0.2, 0.3, 0.05, 0.02, 0.25});
  return [=](double x) { return x < 0 ? slope * x : x; };
}

Curve Elu(Call& call) {
  AllowInPlace(call, 2);
  const double alpha = call.Number({1, "alpha"}, 1);
  return [=](double x) { return x > 0 ? x : alpha * std::expm1(x); };
}

Curve ScaledSoftplus(Call& call) {
  const double beta = call.Number({1, "beta"}, 1);
  const double threshold = call.Number({2, "threshold"}, 20);
  return [=](double x) { return beta * x > threshold ? x : Softplus(beta * x) / beta; };
}

Curve HardTanh(Call& call) {
  AllowInPlace(call, 3);
  const double low = call.Number({1, "min_val"}, -1);
  const double high = call.Number({2, "max_val"}, 1);
  return [=](double x) { return std::min(std::max(x, low), high); };
}

// A second-order difference, good to about 1e-9. It steps away from zero, and so takes PyTorch's side of every kink.
template <typename Function>
Array Chain(Call& call, const Function& f) {
  Require(call.Wants(kInput));
  return call.Gradient() * Map(call.Get(kInput), [=](double x) {
           const double step = (x > 0 ? 1e-6 : -1e-6) * std::max(std::abs(x), 0.1);
           return (4 * f(x + step) - 3 * f(x) - f(x + 2 * step)) / (2 * step);
         });
}

template <double (*kFunction)(double)>
constexpr Formula Fixed(std::string_view type) {
  return {type, [](Call& call) { return Map(call.Get(kInput), [](double x) { return kFunction(x); }); },
          [](Call& call) { return Chain(call, [](double x) { return kFunction(x); }); }};
}

template <double (*kFunction)(double)>
constexpr Formula MaybeInPlace(std::string_view type) {
  return {type,
          [](Call& call) {
            AllowInPlace(call, 1);
            return Fixed<kFunction>("").forward(call);
          },
          Fixed<kFunction>(type).backward};
}

template <Curve (*kCurve)(Call&)>
constexpr Formula Adjustable(std::string_view type) {
  return {type, [](Call& call) { return Map(call.Get(kInput), kCurve(call)); },
          [](Call& call) { return Chain(call, kCurve(call)); }};
}

// PyTorch takes these derivatives from the rounded output. Where the curve is flat, that is all the result.
template <double (*kFunction)(double), double (*kSlope)(double)>
constexpr Formula FromOutput(std::string_view type) {
  return {type, Fixed<kFunction>(type).forward,
          [](Call& call) { return call.Gradient() * Map(call.ForwardOutput(), kSlope); }};
}
double SigmoidSlope(double y) { return y * (1 - y); }
double TanhSlope(double y) { return 1 - y * y; }
double RootSlope(double y) { return 0.5 / y; }
double InverseRootSlope(double y) { return -0.5 * y * y * y; }
double ReciprocalSlope(double y) { return -y * y; }

// The gate is the first half.
std::pair<Array, Array> Halves(Call& call) {
  const Array x = call.Get(kInput);
  const int64_t axis = call.Integer({1, "dim"}, -1);
  const int64_t half = x.Length(axis) / 2;
  return {Slice(x, axis, 0, half), Slice(x, axis, half, half)};
}

Array Swiglu(Call& call) {
  const auto [gate, value] = Halves(call);
  return Map(gate, Silu) * value;
}

Array SwigluBackward(Call& call) {
  const auto [gate, value] = Halves(call);
  const Array slope = Map(gate, [](double x) { return Sigmoid(x) * (1 + x * (1 - Sigmoid(x))); });
  return Concatenate({call.Gradient() * value * slope, call.Gradient() * Map(gate, Silu)},
                     call.Integer({1, "dim"}, -1));
}

constexpr Formula kFormulas[] = {
    Adjustable<Gelu>("gelu"),
    Adjustable<Gelu>("gelutanh"),
    Adjustable<LeakyRelu>("leakyrelu"),
    Adjustable<Elu>("elu"),
    Adjustable<HardTanh>("hardtanh"),
    Adjustable<ScaledSoftplus>("softplus"),
    Fixed<TanhGelu>("newgelu"),
    Fixed<QuickGelu>("quickgelu"),
    MaybeInPlace<Silu>("silu"),
    MaybeInPlace<Relu>("relu"),
    MaybeInPlace<Relu6>("relu6"),
    MaybeInPlace<HardSigmoid>("hardsigmoid"),
    MaybeInPlace<HardSwish>("hardswish"),
    MaybeInPlace<Mish>("mish"),
    Fixed<Negate>("neg"),
    Fixed<Square>("square"),
    Fixed<Exponential>("exp"),
    Fixed<Sine>("sin"),
    Fixed<Cosine>("cos"),
    Fixed<ErrorFunction>("erf"),
    {"abs", Fixed<Magnitude>("").forward, [](Call& call) { return call.Gradient() * Map(call.Get(kInput), Sign); }},
    {"log", Fixed<Logarithm>("").forward, [](Call& call) { return call.Gradient() / call.Get(kInput); }},
    FromOutput<Sigmoid, SigmoidSlope>("sigmoid"),
    FromOutput<Tanh, TanhSlope>("tanh"),
    FromOutput<Root, RootSlope>("sqrt"),
    FromOutput<InverseRoot, InverseRootSlope>("rsqrt"),
    FromOutput<Reciprocal, ReciprocalSlope>("reciprocal"),
    {"swiglu", Swiglu, SwigluBackward},
};

}  // namespace

std::span<const Formula> ActivationFormulas() { return kFormulas; }

}  // namespace opdiff::replay
