// Matrix products, convolutions and embeddings.
#include <map>

#include "diagnose/replay/formula.h"
#include "diagnose/replay/narrowing.h"
#include "diagnose/replay/products.h"

namespace opdiff::replay {
namespace {

constexpr Operand kWeight = {1, "weight"};
constexpr Operand kBias = {2, "bias"};

double Work(const Array& array, int64_t times) {
  return static_cast<double>(array.size()) * static_cast<double>(times);
}

// Has the recorded output, seen in `shape`, folded as the formula's operand is.
void FoldOutput(Call& call, const Shape& shape, int64_t axis, int64_t buckets, int64_t length) {
  if (buckets < length)
    call.ViewOutput([=](const Array& output) { return Fold(output.Reshaped(shape), axis, buckets); });
}

// x times w, or times its transpose; plus a bias.
Array Product(Call& call, const Array& x, const Array& w, bool transposed, const std::optional<Array>& bias = {}) {
  const int64_t axis = transposed ? -2 : -1;
  const int64_t width = w.Length(axis);
  const int64_t buckets = call.Buckets(width, Work(x, width), static_cast<uint64_t>(x.Length(-1)));
  FoldOutput(call, {-1, width}, -1, buckets, width);
  const Array product = Matmul(x, Fold(w, axis, buckets), transposed);
  return bias ? product + Fold(Broadcast(*bias, BroadcastShape(bias->shape(), {width})), -1, buckets) : product;
}

// The transpose of a times b.
Array OuterProduct(Call& call, const Array& a, const Array& b) {
  const int64_t width = b.Length(-1);
  const int64_t buckets = call.Buckets(width, Work(a, width), static_cast<uint64_t>(a.Length(-1)));
  FoldOutput(call, {-1, width}, -1, buckets, width);
  return TransposedMatmul(a, Fold(b, -1, buckets));
}

Array AsRows(const Array& x) { return x.Reshaped({-1, x.Length(-1)}); }

std::optional<Array> Optional(Call& call, Operand operand) {
  return call.Has(operand) ? std::optional(call.Get(operand)) : std::nullopt;
}

// A call's backward record covers only its last autograd node. For a batched product that is a reshape.
bool PassesGradientOn(Call& call) {
  return !call.IsModule() && call.Gradient().size() == call.output().elements() && call.Choose(2) == 0;
}

struct Dense {
  Operand input;
  Operand weight;
  Operand bias;
  bool transposed;

  Array Forward(Call& call) const {
    return Product(call, AsRows(call.Get(input)), call.Get(weight), transposed, Optional(call, bias));
  }

  Array Backward(Call& call) const {
    Array gradient = AsRows(call.Gradient());
    if (PassesGradientOn(call)) return gradient;
    if (call.Wants(input)) return Product(call, gradient, call.Get(weight), !transposed);
    if (call.Wants(bias)) return SumTo(gradient, call.Get(bias).shape());
    Require(call.Wants(weight));
    // A call records the gradient of the transposed weight.
    const Array x = AsRows(call.Get(input));
    return transposed && call.IsModule() ? OuterProduct(call, gradient, x) : OuterProduct(call, x, gradient);
  }
};
constexpr Dense kLinear = {kInput, kWeight, kBias, true};
constexpr Dense kAddmm = {{1, "mat1"}, {2, "mat2"}, kInput, false};
constexpr Dense kGpt2Conv1D = {kInput, kWeight, kBias, false};

constexpr Operand kBeta = {3, "beta"};
constexpr Operand kAlpha = {4, "alpha"};

Array Scaled(Call& call, const Array& x, Operand factor) { return call.Has(factor) ? x * call.Number(factor, 1) : x; }

// It widens the result.
constexpr Operand kOutputType = {kNoPosition, "out_dtype"};

Array Addmm(Call& call) {
  call.Ignore({kOutputType});
  // With a beta of 0 the addend may be unwritten memory.
  call.IgnoreTensor(kAddmm.bias);
  const Array addend = call.Number(kBeta, 1) == 0 ? 0 : Scaled(call, call.Get(kAddmm.bias), kBeta);
  return Product(call, Scaled(call, call.Get(kAddmm.input), kAlpha), call.Get(kAddmm.weight), false, addend);
}

Array AddmmBackward(Call& call) {
  return Scaled(call, kAddmm.Backward(call), call.Wants(kAddmm.bias) ? kBeta : kAlpha);
}

Operand SecondMatrix(const Call& call) { return {1, call.Has({1, "other"}) ? "other" : "mat2"}; }

Array MatrixProduct(Call& call) {
  call.Ignore({kOutputType});
  return Product(call, call.Get(kInput), call.Get(SecondMatrix(call)), false);
}

Array MatrixProductBackward(Call& call) {
  if (PassesGradientOn(call)) return call.Gradient();
  if (call.Wants(kInput)) return Product(call, call.Gradient(), call.Get(SecondMatrix(call)), true);
  Require(call.Wants(SecondMatrix(call)));
  return OuterProduct(call, call.Get(kInput), call.Gradient());
}

Array BatchedAddmm(Call& call) {
  call.Ignore({kOutputType});
  call.IgnoreTensor(kInput);
  const Array product = Matmul(call.Get({1, "batch1"}), call.Get({2, "batch2"}));
  // An addend may be a mask, which cannot be folded.
  Require(Work(product, call.Get({1, "batch1"}).Length(-1)) < kMostWork / 20);
  const double beta = call.Number(kBeta, 1);
  const Array scaled = Scaled(call, product, kAlpha);
  return beta == 0 ? scaled : scaled + call.Get(kInput) * beta;
}

bool Fits(const Window& window, const Shape& input, const Shape& filters, const Shape& output) {
  for (size_t axis = 2; axis < input.size(); ++axis) {
    const size_t i = axis + 3 - input.size();
    if (window.stride[i] < 1 || window.stride[i] > 1 << 16 || window.dilation[i] < 1 || window.dilation[i] > 1 << 16)
      return false;
    const int64_t room = input[axis] + 2 * window.padding[i] - window.dilation[i] * (filters[axis] - 1) - 1;
    if (room < 0 || room / window.stride[i] + 1 != output[axis]) return false;
  }
  return true;
}

// A module's record has no stride or padding: any usual ones that give the output's shape are candidates.
std::vector<Window> UsualWindows(const Shape& input, const Shape& filters, const Shape& output) {
  constexpr int kPatches = 0;  // Each axis strides by its filter's length.
  std::vector<Window> windows;
  for (const int64_t dilation : {1, 2, 4}) {
    for (const int64_t stride : {1, 2, 3, 4, 5, 6, kPatches}) {
      for (const int64_t halves : {1, 0, 2}) {
        Window window;
        for (size_t axis = 2; axis < input.size(); ++axis) {
          const size_t i = axis + 3 - input.size();
          window.stride[i] = stride == kPatches ? filters[axis] : stride;
          window.dilation[i] = filters[axis] > 1 ? dilation : 1;
          window.padding[i] = dilation * (filters[axis] - 1) * halves / 2;
        }
        if (Fits(window, input, filters, output) &&
            std::find(windows.begin(), windows.end(), window) == windows.end()) {
          windows.push_back(window);
        }
      }
    }
  }
  return windows;
}

Window WindowOf(Call& call, const Shape& input, const Shape& filters, const Shape& output, int dilation_position = 5) {
  Require(input.size() >= 3 && input.size() <= 5 && filters.size() == input.size() && output.size() == input.size());
  constexpr Operand kStride = {3, "stride"};
  constexpr Operand kPadding = {4, "padding"};
  const Operand dilation = {dilation_position, "dilation"};
  // The shapes show the groups, and whether MindSpore's mode added padding.
  call.Ignore({{6, "groups"}});
  call.Mode({kNoPosition, "pad_mode"}, {"valid", "same", "pad"});
  if (call.IsModule() || call.IsText(kPadding)) {
    // MindSpore has its mode in that place, and its later arguments one place further on.
    call.Mode(kPadding, {"valid", "same", "pad"});
    call.Ignore({kStride, dilation, {5, "padding"}, {7, "groups"}});
    const std::vector<Window> windows = UsualWindows(input, filters, output);
    return windows[call.Choose(windows.size())];
  }
  Window window;
  const auto read = [&](Operand operand, std::array<int64_t, 3>& values) {
    const std::vector<int64_t> given = call.Integers(operand);
    for (size_t i = 0; i < input.size() - 2 && !given.empty(); ++i)
      values[5 - input.size() + i] = given[i % given.size()];
  };
  read(kStride, window.stride);
  read(kPadding, window.padding);
  read(dilation, window.dilation);
  Require(Fits(window, input, filters, output));
  return window;
}

Shape PerChannel(const Shape& images) {
  Shape shape(images.size(), 1);
  shape[1] = images[1];
  return shape;
}

// The three products of a convolution from `input` to `output`. Each folds its result's channels, and the record's.
struct Filters {
  Shape input;
  Array w;
  Shape output;
  Window window;

  double work() const {
    return Work(w, static_cast<int64_t>(CountElements(output).value_or(0)) / std::max<int64_t>(output[1], 1));
  }

  Array ToOutput(Call& call, const Array& x) const {
    return Convolve(x, Fold(w, 0, FoldChannels(call, output, 1)), window, output);
  }

  Array ToInput(Call& call, const Array& gradient) const {
    Shape shape = input;
    shape[1] = FoldChannels(call, input, 1);
    return ConvolveBackToInput(gradient, Fold(w, 1, shape[1]), window, shape);
  }

  Array ToFilters(Call& call, const Array& x, const Array& gradient) const {
    Shape shape = w.shape();
    shape[0] = FoldChannels(call, output, 0);
    return ConvolveBackToFilters(x, Fold(gradient, 1, shape[0]), window, shape);
  }

  // The record has the channels of `images` along `axis`. Those of different groups do not mix.
  int64_t FoldChannels(Call& call, const Shape& images, int64_t axis) const {
    const int64_t channels = images[1];
    const uint64_t plane = CountElements({images.begin() + 2, images.end()}).value_or(0);
    Require(channels > 0 && plane > 0 && output[1] == w.Length(0));
    // A bucket holds its filters, and may fill a whole array with one plane.
    const int64_t buckets =
        call.Buckets(channels, work(), std::max(w.size() / static_cast<uint64_t>(channels), (plane + 3) / 4));
    if (input[1] != w.Length(1)) {
      Require(work() < kMostWork);
      return channels;
    }
    FoldOutput(call, axis == 0 ? w.shape() : images, axis, buckets, channels);
    return buckets;
  }
};

Array WithBias(Call& call, const Array& y) {
  return call.Has(kBias) ? y + Fold(call.Get(kBias), 0, y.Length(1)).Reshaped(PerChannel(y.shape())) : y;
}

// GPT-2 has a module named Conv1D that is a linear layer.
bool IsDense(Call& call) { return call.Get(kWeight).rank() == 2; }

// One image may come without a batch axis.
Shape WithBatch(Call& call, Shape images) {
  if (images.size() + 1 == call.Get(kWeight).rank()) images.insert(images.begin(), 1);
  return images;
}

Array Images(Call& call) {
  const Array x = call.Get(kInput);
  return x.Reshaped(WithBatch(call, x.shape()));
}

Array GradientOfImages(Call& call) {
  const Shape shape = WithBatch(call, call.ForwardShape());
  // A call's backward record covers only its last autograd node, which here takes the batch axis off again.
  Require(call.IsModule() || shape == call.ForwardShape());
  return call.Gradient().Reshaped(shape);
}

Filters FiltersOf(Call& call, const Array& x) {
  const Array w = call.Get(kWeight);
  const Shape output = WithBatch(call, call.ForwardShape());
  return {x.shape(), w, output, WindowOf(call, x.shape(), w.shape(), output)};
}

Array Convolution(Call& call) {
  if (IsDense(call)) return kGpt2Conv1D.Forward(call);
  const Array x = Images(call);
  return WithBias(call, FiltersOf(call, x).ToOutput(call, x));
}

Array ConvolutionBackward(Call& call) {
  if (IsDense(call)) return kGpt2Conv1D.Backward(call);
  const Array x = Images(call);
  const Filters filters = FiltersOf(call, x);
  const Array gradient = GradientOfImages(call);
  if (call.Wants(kBias)) return SumTo(gradient, PerChannel(gradient.shape()));
  if (call.Wants(kInput)) return filters.ToInput(call, gradient);
  Require(call.Wants(kWeight));
  return filters.ToFilters(call, x, gradient);
}

// It is the backward pass of a convolution from its output to its input, and the other way round.
Array TransposedConvolution(Call& call) {
  constexpr int kDilationPosition = 7;
  constexpr double kUnfoldedWork = 2e8;
  Require(!call.IsNpu());  // npu_conv_transpose2d has its settings in another order.
  call.Ignore({{5, "output_padding"}, {kNoPosition, "output_size"}});
  const Array x = Images(call);
  const Array w = call.Get(kWeight);
  const Shape shape = WithBatch(call, call.ForwardShape());
  const Filters filters = {shape, w, x.shape(), WindowOf(call, shape, w.shape(), x.shape(), kDilationPosition)};
  if (call.Wants(kBias)) return SumTo(GradientOfImages(call), PerChannel(shape));
  if (call.Wants(kInput)) {
    // Folding would blur a single wrong element, so it waits until the work is large.
    call.NoteProduct();
    return filters.work() >= kUnfoldedWork ? filters.ToOutput(call, GradientOfImages(call))
                                           : Convolve(GradientOfImages(call), w, filters.window, x.shape());
  }
  if (call.Wants(kWeight)) {
    return filters.work() >= kUnfoldedWork
               ? filters.ToFilters(call, GradientOfImages(call), x)
               : ConvolveBackToFilters(GradientOfImages(call), x, filters.window, w.shape());
  }
  return WithBias(call, filters.ToInput(call, x));
}

uint64_t RowOf(const Array& indices, uint64_t at, const Array& table) {
  const double index = indices.Whole()[at];
  Require(index >= 0 && index < static_cast<double>(table.Length(0)));
  return static_cast<uint64_t>(index);
}

struct EmbeddingOperands {
  Operand indices;
  Operand table;
  Operand by_frequency;  // It scales the gradient.
};

// torch.embedding takes the table first. The other form's `max_norm` changes the table, so it stays unknown.
EmbeddingOperands OperandsOfEmbedding(const Call& call) {
  if (IsExact(call.TypeOf(kInput).value_or(DType::kFloat32))) {
    call.Ignore({{4, "norm_type"}, {6, "sparse"}});
    return {kInput, kWeight, {5, "scale_grad_by_freq"}};
  }
  Require(!call.IsModule());
  call.Ignore({{4, "sparse"}});
  return {{1, "indices"}, {0, "weight"}, {3, "scale_grad_by_freq"}};
}
constexpr Operand kPaddingIndex = {2, "padding_idx"};

Array Embedding(Call& call) {
  const auto [input, weight, by_frequency] = OperandsOfEmbedding(call);
  call.Ignore({kPaddingIndex, by_frequency});
  const Array indices = call.Get(input);
  const Array table = call.Get(weight).Reshaped({call.Get(weight).Length(0), -1});
  const auto width = static_cast<uint64_t>(table.Length(1));
  return GatherRows(table, {static_cast<int64_t>(indices.size()), table.Length(1)}, 1,
                    [=](uint64_t row) { return RowOf(indices, row, table) * width; });
}

Array EmbeddingBackward(Call& call) {
  const auto [input, weight, by_frequency] = OperandsOfEmbedding(call);
  Require(call.Wants(weight) && !call.Flag(by_frequency, false));
  const Array indices = call.Get(input);
  const Array table = call.Get(weight);
  const Array gradient = call.Gradient();
  const auto width = static_cast<size_t>(table.Length(1));
  const double padding = call.Setting(kPaddingIndex, {-1, 0, 1});
  auto uses = std::make_shared<std::multimap<uint64_t, uint64_t>>();
  for (uint64_t at = 0; at < indices.size(); ++at) {
    if (indices.Whole()[at] != padding) uses->emplace(RowOf(indices, at, table), at);
  }
  return Array::ByRows(table.shape(), width, [=](uint64_t first, size_t rows, double* out) {
    std::vector<double> row(width);
    for (auto use = uses->lower_bound(first); use != uses->end() && use->first < first + rows; ++use) {
      gradient.Fill(use->second * width, width, row.data());
      for (size_t i = 0; i < width; ++i) out[(use->first - first) * width + i] += row[i];
    }
  });
}

constexpr Formula kFormulas[] = {
    {"linear", [](Call& call) { return kLinear.Forward(call); }, [](Call& call) { return kLinear.Backward(call); }},
    {"addmm", Addmm, AddmmBackward},
    {"matmul", MatrixProduct, MatrixProductBackward},
    {"baddbmm", BatchedAddmm},
    {"conv1d", Convolution, ConvolutionBackward},
    {"conv2d", Convolution, ConvolutionBackward},
    {"conv3d", Convolution, ConvolutionBackward},
    {"convtranspose1d", TransposedConvolution, TransposedConvolution},
    {"convtranspose2d", TransposedConvolution, TransposedConvolution},
    {"convtranspose3d", TransposedConvolution, TransposedConvolution},
    {"embedding", Embedding, EmbeddingBackward},
};

}  // namespace

Array NarrowlySummedFilters(Call& call) {
  Require(call.Wants(kWeight) && call.output().dtype().has_value());
  call.IgnoreTensor(kBias);
  const Array x = Images(call);
  const Filters filters = FiltersOf(call, x);
  return ConvolveBackNarrowly(x, GradientOfImages(call), filters.window, filters.w.shape(), *call.output().dtype());
}

std::span<const Formula> LinearFormulas() { return kFormulas; }

}  // namespace opdiff::replay
