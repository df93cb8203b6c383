#include "models/inputs/meaning.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"

namespace opdiff {
namespace {

// Keys are [batch, heads, past, width] in most decoders, but some put the past last.
size_t PastAxis(const InputSpec& spec) {
  for (size_t axis = spec.axes.size() - 1; axis > 0; --axis) {
    const std::string symbol = Lowercase(spec.axes[axis].symbol);
    if (Contains(symbol, "past") || Contains(symbol, "seq")) return axis;
  }
  for (size_t axis = spec.axes.size() - 1; axis > 1; --axis) {
    if (spec.axes[axis].size < 0) return axis;
  }
  return spec.axes.size() - 2;
}

// Lengths come one for each of the batch, so they show where that axis is: RNNs have it second.
size_t StepsAxis(const InputSpec& spec, const ModelInputs& model) {
  const auto lengths = std::ranges::find_if(
      model.specs, [](const InputSpec& other) { return MeaningOf(other) == Meaning::kLength && !other.axes.empty(); });
  if (lengths == model.specs.end()) return 1;
  const auto is_batch = [&](size_t axis) {
    return spec.axes[axis].size == lengths->axes[0].size && spec.axes[axis].symbol == lengths->axes[0].symbol;
  };
  if (is_batch(1) && !is_batch(0)) return 0;
  // Spectrograms are [batch, features, steps].
  return spec.axes.size() == 3 && spec.axes[1].size >= 0 && spec.axes[2].size < 0 ? 2 : 1;
}

// Whether a decoder's input describes its encoder's sequence, which does not grow.
bool IsOfEncoder(const InputSpec& spec) { return Contains(spec.name, "encoder") || Contains(spec.name, "cross"); }

}  // namespace

Meaning MeaningOf(const InputSpec& spec) {
  const std::string name = Lowercase(spec.name);
  const auto has = [&](std::string_view part) { return Contains(name, part); };
  if (has("mask")) return Meaning::kMask;
  if (!IsExact(spec.dtype)) return has("past") && spec.axes.size() >= 3 ? Meaning::kPast : Meaning::kData;
  if (spec.dtype == DType::kBool) return Meaning::kData;
  if (has("token_type") || has("segment_id")) return Meaning::kTokenTypes;
  if (has("position") || has("pos_id")) return Meaning::kPositions;
  if (spec.table_rows > 0) return Meaning::kTokens;
  if (has("len") && spec.axes.size() <= 1) return Meaning::kLength;
  return has("ids") || has("token") ? Meaning::kTokens : Meaning::kData;
}

bool IsSwitch(const InputSpec& spec) {
  const std::optional<Shape> shape = FixedShape(spec);
  return spec.dtype == DType::kBool && shape && CountElements(*shape) == 1 && MeaningOf(spec) == Meaning::kData &&
         !Contains(spec.name, "cache");
}

SequenceAxes FindSequenceAxes(const ModelInputs& model) {
  SequenceAxes axes;
  std::optional<AxisPlace> steps_of_data;
  for (size_t input = 0; input < model.specs.size(); ++input) {
    const InputSpec& spec = model.specs[input];
    if (spec.axes.size() < 2 || IsOfEncoder(spec)) continue;
    const Meaning meaning = MeaningOf(spec);
    if (meaning == Meaning::kTokens && !axes.steps) axes.steps = {input, StepsAxis(spec, model)};
    if (meaning == Meaning::kData && !steps_of_data) steps_of_data = {input, StepsAxis(spec, model)};
    if (meaning == Meaning::kPast && !axes.past) axes.past = {input, PastAxis(spec)};
    if (meaning == Meaning::kMask && !axes.mask) axes.mask = {input, spec.axes.size() - 1};
  }
  if (!axes.steps) axes.steps = steps_of_data;
  return axes;
}

std::string Describe(const InputSpec& spec) {
  std::string axes;
  for (const InputAxis& axis : spec.axes) {
    if (!axes.empty()) axes += ", ";
    axes += axis.size >= 0 ? std::to_string(axis.size) : axis.symbol.empty() ? "?" : Printable(axis.symbol, 60);
  }
  return Format("{} ({} {})", Printable(spec.name, 80), Name(spec.dtype),
                spec.any_rank ? "of any shape" : '[' + axes + ']');
}

std::string Describe(const ModelInputs& model) {
  std::vector<std::string> inputs;
  inputs.reserve(model.specs.size());
  for (const InputSpec& spec : model.specs) inputs.push_back(Describe(spec));
  return inputs.empty() ? "no input" : Listed(inputs, 8);
}

bool Fits(const Shape& shape, const InputSpec& spec) {
  return spec.any_rank || std::ranges::equal(shape, spec.axes, [](int64_t size, const InputAxis& axis) {
           return axis.size < 0 || axis.size == size;
         });
}

std::optional<Shape> FixedShape(const InputSpec& spec) {
  if (spec.any_rank) return std::nullopt;
  Shape shape;
  for (const InputAxis& axis : spec.axes) {
    if (axis.size < 0) return std::nullopt;
    shape.push_back(axis.size);
  }
  return shape;
}

}  // namespace opdiff
