#include "models/inputs/random_values.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/fail.h"
#include "base/text.h"
#include "models/inputs/convert.h"
#include "models/inputs/meaning.h"
#include "tensor/derived.h"

namespace opdiff {
namespace {

// Where no table says more. Any vocabulary is larger, and 1 to 3 serve as counts, divisors and most indices.
constexpr uint64_t kSafeTokens = 100;
constexpr uint64_t kSafeIntegers = 3;

using Formula = std::function<long double(uint64_t element)>;

TensorPtr FromFormula(DType dtype, const Shape& shape, const Formula& formula) {
  return Computed(dtype, shape, Access::kRandom, [dtype, formula](uint64_t first, size_t count, std::byte* out) {
    constexpr size_t kBlockElements = 1 << 12;
    std::vector<long double> numbers;
    for (size_t done = 0; done < count; done += numbers.size()) {
      numbers.resize(std::min(kBlockElements, count - done));
      for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = formula(first + done + i);
      Encode(dtype, numbers, out + done * SizeOf(dtype));
    }
  });
}

// Output number `index` of SplitMix64, which needs none of those before it.
uint64_t Bits(uint64_t stream, uint64_t index) {
  uint64_t bits = stream + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

struct Context {
  uint64_t stream = 0;
  size_t sample = 0;
  uint64_t row = 1;  // The size of the input's last axis.
  uint64_t steps = 1;
  uint64_t past = 0;
  bool counted = false;  // The model is told how many steps there are, and takes them all to be in use.
  bool ragged = false;   // Only their lengths say how much of the sequences is in use.
};

Context ContextOf(const ModelInputs& model, const std::vector<Shape>& shapes, const Shape& own) {
  const SequenceAxes axes = FindSequenceAxes(model);
  Context context{.counted = model.sums_mask || std::ranges::count(model.specs, Meaning::kLength, MeaningOf) > 0,
                  .ragged = !axes.past && !axes.mask};
  if (!own.empty()) context.row = own.back();
  if (axes.steps) context.steps = shapes[axes.steps->input][axes.steps->axis];
  if (axes.past) context.past = shapes[axes.past->input][axes.past->axis];
  return context;
}

Formula Constant(uint64_t value) {
  return [=](uint64_t) { return value; };
}

Formula Integers(uint64_t stream, int64_t first, uint64_t count) {
  return [=](uint64_t element) { return static_cast<long double>(Bits(stream, element) % count) + first; };
}

// In [0, 1), or [-1, 1), with so few bits that both models get the very same numbers.
Formula Floats(const InputSpec& spec, uint64_t stream, bool is_signed) {
  int precision = std::min<int>(Info(spec.dtype).precision_bits, 24);
  if (spec.other_dtype && IsFloat(*spec.other_dtype)) {
    precision = std::min<int>(precision, Info(*spec.other_dtype).precision_bits);
  }
  const long double unit = std::ldexp(1.0L, -precision);
  return [=](uint64_t element) {
    const long double fraction = (Bits(stream, element) >> (64 - precision)) * unit;
    return is_signed ? 2 * fraction - 1 : fraction;
  };
}

// The steps of a mask's row among which there is padding.
uint64_t PaddedSteps(const Context& context) {
  return context.past > 0 ? std::min(context.past, context.row) : context.row;
}

bool Hides(const Context& context) { return PaddedSteps(context) >= 4 && !(context.past > 0 && context.counted); }

// Each row has a little padding, so a model that ignores its mask shows: at its end, or at the start of a decoder's
// past.
Formula Mask(const Context& context) {
  if (!Hides(context)) return Constant(1);
  return [=](uint64_t element) {
    const uint64_t padding = 1 + Bits(context.stream, element / context.row) % (PaddedSteps(context) / 4);
    const uint64_t step = element % context.row;
    return (context.past > 0 ? step >= padding : step < context.row - padding) ? 1 : 0;
  };
}

Formula Lengths(const InputSpec& spec, const Context& context) {
  if (Contains(spec.name, "past")) return Constant(context.past);
  if (!context.ragged || spec.name == "seqlens_k") {
    return Constant(context.past + context.steps - (spec.name == "seqlens_k" ? 1 : 0));
  }
  // The longest comes first and fills its row, as packed sequences need.
  return [=](uint64_t element) { return context.steps - std::min(element, context.steps / 2); };
}

Formula Data(const InputSpec& spec, const Shape& shape, const Context& context) {
  if (IsFloat(spec.dtype)) return Floats(spec, context.stream, false);
  if (spec.dtype == DType::kUInt8) return Integers(context.stream, 0, 256);
  if (spec.dtype == DType::kInt8) return Integers(context.stream, -128, 256);
  if (spec.dtype != DType::kBool) return Integers(context.stream, 1, kSafeIntegers);
  if (CountElements(shape) != 1) return Integers(context.stream, 0, 2);
  // A flag picks a branch: the one that uses the cache if there is one, otherwise each in turn.
  return Constant((Contains(spec.name, "cache") ? context.past > 0 : context.sample % 2 == 0) ? 1 : 0);
}

Formula FormulaFor(const InputSpec& spec, const Shape& shape, const Context& context) {
  const uint64_t rows = spec.table_rows > 0 ? spec.table_rows : UINT64_MAX;
  switch (MeaningOf(spec)) {
    case Meaning::kTokens:
      return Integers(context.stream, 0, spec.table_rows > 0 ? rows : kSafeTokens);
    case Meaning::kTokenTypes:
      return [=](uint64_t element) { return rows > 1 && element % context.row >= (context.row + 1) / 2 ? 1 : 0; };
    case Meaning::kPositions:
      return [=](uint64_t element) { return (context.past + element % context.row) % rows; };
    case Meaning::kMask:
      return Mask(context);
    case Meaning::kPast:
      return Floats(spec, context.stream, true);
    case Meaning::kLength:
      return Lengths(spec, context);
    case Meaning::kData:
      break;
  }
  return Data(spec, shape, context);
}

}  // namespace

std::optional<std::string> IdleMask(const ModelInputs& model, const std::vector<Shape>& shapes) {
  const SequenceAxes axes = FindSequenceAxes(model);
  if (!axes.mask || Hides(ContextOf(model, shapes, shapes[axes.mask->input]))) return std::nullopt;
  return model.specs[axes.mask->input].name;
}

std::vector<Feed> RandomFeeds(const ModelInputs& model, const std::vector<Shape>& shapes, uint64_t seed,
                              size_t sample) {
  std::vector<Feed> feeds;
  for (size_t input = 0; input < shapes.size(); ++input) {
    const InputSpec& spec = model.specs[input];
    const Shape& shape = shapes[input];
    if (IsComplex(spec.dtype)) {
      Fail("{}: input {} gets no random values; give them with --input-data", model.origin, Describe(spec));
    }
    Context context = ContextOf(model, shapes, shape);
    context.stream = Bits(Bits(Bits(seed, 0), sample), input);
    context.sample = sample;
    feeds.push_back({spec.name, FromFormula(spec.dtype, shape, FormulaFor(spec, shape, context))});
  }
  return feeds;
}

}  // namespace opdiff
