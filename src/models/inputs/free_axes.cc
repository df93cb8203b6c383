#include "models/inputs/free_axes.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/limits.h"
#include "base/text.h"
#include "models/inputs/meaning.h"
#include "models/inputs/shape_flags.h"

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

}  // namespace opdiff
