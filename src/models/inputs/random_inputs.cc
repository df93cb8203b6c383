#include "models/inputs/random_inputs.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "base/format.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/text.h"
#include "models/inputs/convert.h"
#include "models/inputs/meaning.h"
#include "models/inputs/shape_flags.h"
#include "tensor/derived.h"

namespace opdiff {
namespace {

constexpr int64_t kSteps = 16;
constexpr int64_t kPastSteps = 8;
constexpr int64_t kImageSide = 224;  // Networks that halve an image five times, or cut it into patches, need as much.
constexpr int64_t kAudioSamples = 16'000;

bool IsImage(const InputSpec& spec) {
  const auto is_channels = [](const InputAxis& axis) {
    return (axis.size >= 1 && axis.size <= 4) || Contains(Lowercase(axis.symbol), "channel");
  };
  return spec.axes.size() == 4 && MeaningOf(spec) == Meaning::kData &&
         (is_channels(spec.axes[1]) || is_channels(spec.axes[3]));
}

// Nothing for a batch axis.
std::optional<int64_t> UsualSize(const InputSpec& spec, size_t axis) {
  if (spec.axes[axis].usual > 0) return spec.axes[axis].usual;
  const std::string symbol = Lowercase(spec.axes[axis].symbol);
  if (Contains(symbol, "batch")) return std::nullopt;
  if (Contains(symbol, "channel")) return 3;
  if (Contains(symbol, "past")) return kPastSteps;
  if (Contains(symbol, "seq")) return kSteps;
  if (axis == 0 && spec.axes.size() > 1) return std::nullopt;
  if (MeaningOf(spec) == Meaning::kPast) return kPastSteps;
  if (Contains(symbol, "samples")) return kAudioSamples;
  return IsImage(spec) ? kImageSide : kSteps;
}

class Chooser {
 public:
  Chooser(const ModelInputs& model, const PartialShapes& known, int64_t batch, std::vector<std::string>& chosen)
      : model_(model), batch_(batch), chosen_(chosen) {
    for (size_t input = 0; input < known.size(); ++input) {
      const InputSpec& spec = model.specs[input];
      if (!known[input] && spec.any_rank) FailFreeAxes(model, spec);
      Shape& shape = shapes_.emplace_back(known[input].value_or(Shape()));
      for (size_t axis = 0; axis < spec.axes.size(); ++axis) {
        if (!known[input]) shape.push_back(spec.axes[axis].size);
        if (shape[axis] >= 0) Set({input, axis}, shape[axis]);
      }
    }
  }

  std::vector<Shape> Choose() && {
    if (const auto steps = FindSequenceAxes(model_).steps; steps && steps->axis == 0 && AxisAt(*steps).usual <= 0) {
      Settle(*steps, kSteps);
    }
    FitDecoder();
    for (size_t input = 0; input < shapes_.size(); ++input) {
      for (size_t axis = 0; axis < shapes_[input].size(); ++axis) Settle({input, axis});
    }
    return std::move(shapes_);
  }

 private:
  const InputAxis& AxisAt(AxisPlace place) const { return model_.specs[place.input].axes[place.axis]; }
  int64_t& SizeAt(AxisPlace place) { return shapes_[place.input][place.axis]; }

  // Nameless axes are tied by their place: the first is the batch, and inputs of one rank tend to share the others.
  std::string Key(AxisPlace place) const {
    const std::string& symbol = AxisAt(place).symbol;
    if (!symbol.empty() && symbol != "?") return symbol;
    const size_t rank = model_.specs[place.input].axes.size();
    return place.axis == 0 && rank > 1 ? "axis 0" : Format("axis {} of {}", place.axis, rank);
  }

  void Set(AxisPlace place, int64_t size) {
    SizeAt(place) = size;
    if (AxisAt(place).size < 0 || !AxisAt(place).symbol.empty()) sizes_.emplace(Key(place), size);
  }

  // A symbol may be a sum, such as "past_sequence_length + 1".
  std::optional<int64_t> Lookup(const std::string& key) const {
    if (const auto found = sizes_.find(key); found != sizes_.end()) return found->second;
    int64_t sum = 0;
    for (const std::string_view term : ListItems(key, '+')) {
      const auto found = sizes_.find(std::string(term));
      const std::optional<int64_t> size = found != sizes_.end() ? found->second : ParseCount(term);
      if (!size || static_cast<uint64_t>(*size) > kMaxElements) return std::nullopt;
      sum += *size;
    }
    return sum;
  }

  int64_t Settle(AxisPlace place, std::optional<int64_t> wish = std::nullopt) {
    if (SizeAt(place) >= 0) return SizeAt(place);
    const std::string key = Key(place);
    std::optional<int64_t> size = Lookup(key);
    if (!size) {
      if (!wish) wish = UsualSize(model_.specs[place.input], place.axis);
      size = wish.value_or(batch_);
      const std::string words =
          Format("{} = {}", Printable(key, 60), wish ? std::to_string(*wish) : Format("1 or {}", kWideBatch));
      if (std::ranges::count(chosen_, words) == 0) chosen_.push_back(words);
    }
    Set(place, *size);
    return *size;
  }

  // Exporters name the mask's length freely, so its symbol cannot be trusted.
  void FitDecoder() {
    const auto [steps, past, mask] = FindSequenceAxes(model_);
    if (!steps || !past || !mask || Key(*mask) == Key(*past)) return;
    const int64_t covered = SizeAt(*mask);
    if (covered >= 0) {
      const int64_t before = SizeAt(*past) >= 0 ? SizeAt(*past) : covered / 2;
      const int64_t now = Settle(*steps, std::max<int64_t>(covered - before, 1));
      Settle(*past, std::max<int64_t>(covered - now, 0));
      return;
    }
    const bool one_step = AxisAt(*mask).symbol.ends_with("+ 1");
    const int64_t now = Settle(*steps, one_step ? std::optional<int64_t>(1) : std::nullopt);
    Set(*mask, now + Settle(*past));
  }

  const ModelInputs& model_;
  int64_t batch_;
  std::vector<std::string>& chosen_;
  std::vector<Shape> shapes_;  // Negative where not settled.
  std::map<std::string, int64_t> sizes_;
};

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
  return [=](uint64_t element) { return static_cast<long double>(RandomBits(stream, element) % count) + first; };
}

// In [0, 1), or [-1, 1), with so few bits that both models get the very same numbers.
Formula Floats(const InputSpec& spec, uint64_t stream, bool is_signed) {
  int precision = std::min<int>(Info(spec.dtype).precision_bits, 24);
  if (spec.other_dtype && IsFloat(*spec.other_dtype)) {
    precision = std::min<int>(precision, Info(*spec.other_dtype).precision_bits);
  }
  const long double unit = std::ldexp(1.0L, -precision);
  return [=](uint64_t element) {
    const long double fraction = (RandomBits(stream, element) >> (64 - precision)) * unit;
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
    const uint64_t padding = 1 + RandomBits(context.stream, element / context.row) % (PaddedSteps(context) / 4);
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

std::vector<Shape> ChooseShapes(const ModelInputs& model, const PartialShapes& known, int64_t batch,
                                std::vector<std::string>& chosen) {
  return Chooser(model, known, batch, chosen).Choose();
}

void FailFreeAxes(const ModelInputs& model, const InputSpec& spec) {
  Shape example = spec.any_rank ? Shape{1, kSteps} : Shape();
  for (size_t axis = 0; axis < spec.axes.size(); ++axis) {
    example.push_back(spec.axes[axis].size >= 0 ? spec.axes[axis].size : UsualSize(spec, axis).value_or(1));
  }
  Fail("{}: the shape of input {} is not fixed; give it, as in --input-shape '{}'", model.origin, Describe(spec),
       ShapesText({{Printable(spec.name, 80), example}}));
}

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
    context.stream = RandomBits(RandomBits(RandomBits(seed, 0), sample), input);
    context.sample = sample;
    feeds.push_back({spec.name, FromFormula(spec.dtype, shape, FormulaFor(spec, shape, context))});
  }
  return feeds;
}

}  // namespace opdiff
