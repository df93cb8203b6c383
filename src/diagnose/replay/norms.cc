// Normalisations and softmax.
#include <cmath>

#include "diagnose/replay/formula.h"

namespace opdiff::replay {
namespace {

double InverseRoot(double x) { return 1 / std::sqrt(x); }

// One description serves layer, RMS, group and batch norm, forward and backward.
struct Norm {
  Array x;        // Shaped so that...
  Shape reduced;  // ...each mean and variance is one element of this shape,
  Shape affine;   // and the weight and bias have this one.
  Operand weight;
  Operand bias;
  double epsilon;
  bool centred = true;
  double weight_offset = 0;                       // Gemma stores its weights less 1.
  std::optional<std::pair<Array, Array>> stored;  // Running mean and variance.

  bool AlongRows() const {
    return x.size() == CountElements(reduced).value_or(0) * static_cast<uint64_t>(x.Length(-1)) && reduced.back() == 1;
  }

  Array Average(const Array& of) const {
    return AlongRows() ? RowSums(of) * (1 / static_cast<double>(x.Length(-1))) : MeanTo(of, reduced);
  }

  Array Centred() const { return stored ? x - stored->first.Reshaped(affine) : centred ? x - Average(x) : x; }

  Array InverseDeviation(const Array& centred_x) const {
    const Array squares = Map(centred_x, [](double value) { return value * value; });
    return Map((stored ? stored->second.Reshaped(affine) : Average(squares)) + epsilon, InverseRoot);
  }

  Array Normalised() const {
    if (stored || !AlongRows()) {
      const Array centred_x = Centred();
      return centred_x * InverseDeviation(centred_x);
    }
    return MapRows(x, [centres = centred, added = epsilon](double* row, size_t width) {
      const double mean = centres ? Total(row, width) / static_cast<double>(width) : 0;
      const double squares = Total(row, width, [=](double value) { return (value - mean) * (value - mean); });
      const double scale = InverseRoot(squares / static_cast<double>(width) + added);
      for (size_t i = 0; i < width; ++i) row[i] = (row[i] - mean) * scale;
    });
  }

  Array Weight(Call& call) const { return call.Has(weight) ? call.Get(weight).Reshaped(affine) + weight_offset : 1; }

  Array Forward(Call& call) const {
    const Array scaled = Normalised() * Weight(call);
    return call.Has(bias) ? scaled + call.Get(bias).Reshaped(affine) : scaled;
  }

  Array Backward(Call& call) const {
    const Array gradient = call.Gradient().Reshaped(x.shape());
    if (call.Wants(bias)) return SumTo(gradient, affine);
    const Array normalised = Normalised();
    if (call.Wants(weight)) return SumTo(gradient * normalised, affine);
    Require(call.Wants(kInput));
    Array g = gradient * Weight(call);
    if (!stored) g = g - (centred ? Average(g) : 0) - normalised * Average(g * normalised);
    return g * InverseDeviation(Centred());
  }
};

constexpr std::initializer_list<double> kEpsilons = {1e-5, 1e-6, 1e-12, 1e-3, 1e-7, 1e-8, 1e-4};

// How many elements share a mean and a variance. A module without a weight does not say, and is taken to use one axis.
int64_t RowWidth(Call& call, const Array& x, Operand weight) {
  constexpr Operand kShape = {1, "normalized_shape"};
  if (call.Has(weight)) {
    call.Ignore({kShape});
    return static_cast<int64_t>(call.Get(weight).size());
  }
  const size_t axes = call.IsModule() ? 1 : std::max<size_t>(call.Integers(kShape).size(), 1);
  Require(axes <= x.rank());
  int64_t width = 1;
  for (size_t axis = x.rank() - axes; axis < x.rank(); ++axis) width *= x.shape()[axis];
  return width;
}

Norm OverRows(Call& call, Operand weight, Operand bias, double epsilon) {
  const Array x = call.Get(kInput);
  const int64_t width = RowWidth(call, x, weight);
  // ConvNeXt's kind works on the channels of an image.
  if (call.IsModule() && x.rank() == 4 && x.Length(1) == width && (x.Length(-1) != width || call.Choose(2) == 1)) {
    const Array planes = x.Reshaped({x.Length(0), width, -1});
    return {planes, {x.Length(0), 1, planes.Length(2)}, {width, 1}, weight, bias, epsilon};
  }
  const Array rows = x.Reshaped({-1, width});
  return {rows, {rows.Length(0), 1}, {width}, weight, bias, epsilon};
}

Norm LayerNorm(Call& call) {
  call.Ignore({{5, "cudnn_enable"}});
  Norm norm = OverRows(call, {2, "weight"}, {3, "bias"}, call.Setting({4, "eps"}, kEpsilons));
  // T5 calls its RMS norm a layer norm.
  norm.centred = !call.IsModule() || call.Has(norm.bias) || call.Choose(2) == 0;
  return norm;
}

Norm RmsNorm(Call& call) {
  constexpr Operand kNoBias = {kNoPosition, "bias"};
  constexpr Operand kGamma = {1, "gamma"};
  // npu_rms_norm(input, gamma, epsilon), or PyTorch's rms_norm(input, normalized_shape, weight, eps).
  const bool is_npu = !call.IsModule() && call.TypeOf(kGamma).has_value();
  const double own_epsilon = 2 * UnitRoundoff(DType::kFloat32);
  Norm norm = is_npu ? OverRows(call, kGamma, kNoBias, call.Number({2, "epsilon"}, 1e-6))
                     : OverRows(call, {2, "weight"}, kNoBias,
                                call.IsModule() ? call.Choose({1e-6, 1e-5, own_epsilon, 1e-8, 1e-12})
                                                : call.Number({3, "eps"}, own_epsilon));
  norm.centred = false;
  if (call.IsModule()) norm.weight_offset = call.Choose({0.0, 1.0});
  return norm;
}

Norm GroupNorm(Call& call) {
  call.Ignore({{5, "cudnn_enabled"}});
  const Array x = call.Get(kInput);
  const int64_t channels = x.Length(1);
  const auto groups = call.IsModule()
                          ? static_cast<int64_t>(call.Choose({32, 8, 16, 4, 2, 1, static_cast<double>(channels)}))
                          : call.Integer({1, "num_groups"}, 1);
  const double epsilon = call.Setting({4, "eps"}, {1e-5, 1e-6});
  Require(groups > 0 && channels % groups == 0);
  return {x.Reshaped({x.Length(0), groups, channels / groups, -1}),
          {x.Length(0), groups, 1, 1},
          {groups, channels / groups, 1},
          {2, "weight"},
          {3, "bias"},
          epsilon};
}

// A module's record lacks the running statistics, so only its training mode is reproduced.
Norm BatchNorm(Call& call) {
  const Array x = call.Get(kInput);
  const int64_t channels = x.Length(1);
  // torch.batch_norm has one argument more than its functional form, and the weights before the statistics.
  const int weights = call.Has({8, "cudnn_enabled"}) ? 1 : 3;
  const int statistics = 4 - weights;
  Norm norm{x.Reshaped({x.Length(0), channels, -1}),
            {1, channels, 1},
            {channels, 1},
            {weights, "weight"},
            {weights + 1, "bias"},
            call.Setting({7, "eps"}, {1e-5, 1e-3})};
  const Operand mean = {statistics, "running_mean"};
  const Operand variance = {statistics + 1, "running_var"};
  // Training updates the running statistics, and does not use them.
  call.Ignore({{6, "momentum"}, {kNoPosition, "num_batches_tracked"}});
  call.Ignore({{kNoPosition, "moving_mean"}, {kNoPosition, "moving_variance"}});
  call.IgnoreTensor(mean);
  call.IgnoreTensor(variance);
  if (!call.IsModule() && !call.Flag({5, "training"}, false)) norm.stored.emplace(call.Get(mean), call.Get(variance));
  return norm;
}

template <Norm (*kDescribe)(Call&)>
constexpr Formula Normalisation(std::string_view type) {
  return {type, [](Call& call) { return kDescribe(call).Forward(call); },
          [](Call& call) { return kDescribe(call).Backward(call); }};
}

int64_t SoftmaxAxis(Call& call) {
  Require(call.IsModule() || call.Has({1, "dim"}));
  // The functional form has `_stacklevel` before its `dtype`, and the kernel has `half_to_float` instead.
  call.Ignore({{2, "_stacklevel"}, {kNoPosition, "half_to_float"}});
  call.IgnoreCast({2, "dtype"});
  call.IgnoreCast({3, "dtype"});
  return call.IsModule() ? static_cast<int64_t>(call.Choose({-1.0, 1.0})) : call.Integer({1, "dim"}, -1);
}

Array LogSoftmax(const Array& x) {
  return MapRows(x, [](double* row, size_t width) {
    const double top = *std::max_element(row, row + width);
    double sum = 0;
    for (size_t i = 0; i < width; ++i) sum += std::exp(row[i] - top);
    for (size_t i = 0; i < width; ++i) row[i] = row[i] - top - std::log(sum);
  });
}

Array LogSoftmaxBackward(const Array& y, const Array& gradient) {
  return gradient - Map(y, [](double value) { return std::exp(value); }) * RowSums(gradient);
}

template <Array (*kForward)(const Array&), Array (*kBackward)(const Array&, const Array&)>
constexpr Formula AlongAxis(std::string_view type) {
  return {type,
          [](Call& call) {
            const int64_t axis = SoftmaxAxis(call);
            return SwapAxes(kForward(SwapAxes(call.Get(kInput), axis, -1)), axis, -1);
          },
          [](Call& call) {
            const int64_t axis = SoftmaxAxis(call);
            return SwapAxes(kBackward(SwapAxes(call.ForwardOutput(), axis, -1), SwapAxes(call.Gradient(), axis, -1)),
                            axis, -1);
          }};
}

constexpr Formula kFormulas[] = {
    Normalisation<LayerNorm>("layernorm"),
    Normalisation<LayerNorm>("layernorm2d"),
    Normalisation<RmsNorm>("rmsnorm"),
    Normalisation<GroupNorm>("groupnorm"),
    Normalisation<BatchNorm>("batchnorm"),
    Normalisation<BatchNorm>("batchnorm1d"),
    Normalisation<BatchNorm>("batchnorm2d"),
    Normalisation<BatchNorm>("batchnorm3d"),
    AlongAxis<Softmax, SoftmaxBackward>("softmax"),
    AlongAxis<LogSoftmax, LogSoftmaxBackward>("logsoftmax"),
};

}  // namespace

Array RowSums(const Array& x) {
  return MapRows(x, [](double* row, size_t width) { std::fill_n(row, width, Total(row, width)); });
}

Array Softmax(const Array& x) {
  return MapRows(x, [](double* row, size_t width) {
    constexpr double kNegligible = -200;  // The exponential is slow where it underflows, as under a mask.
    const double top = *std::max_element(row, row + width);
    for (size_t i = 0; i < width; ++i) row[i] = row[i] - top < kNegligible ? 0 : std::exp(row[i] - top);
    const double scale = 1 / Total(row, width);
    for (size_t i = 0; i < width; ++i) row[i] *= scale;
  });
}

Array SoftmaxBackward(const Array& y, const Array& gradient) { return y * (gradient - RowSums(gradient * y)); }

std::span<const Formula> NormFormulas() { return kFormulas; }

}  // namespace opdiff::replay
