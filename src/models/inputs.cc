#include "models/inputs.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "models/inputs/input_files.h"
#include "models/inputs/meaning.h"
#include "models/inputs/random_inputs.h"
#include "models/inputs/shape_flags.h"

namespace opdiff {
namespace {

// A mistyped size should not fill the disk.
constexpr uint64_t kMaxRandomBytes = uint64_t{16} << 30;

void Place(const NamedShapes& shapes, std::string_view flag, const ModelInputs& model, PartialShapes& placed) {
  for (const auto& [name, shape] : shapes) {
    const auto spec = std::ranges::find(model.specs, name, &InputSpec::name);
    if (spec == model.specs.end()) {
      FailOption("{}: {} has no input named {}; it takes {}", flag, model.origin, Printable(name, 80), Describe(model));
    }
    if (!CountElements(shape)) FailOption("{}: {} has too many elements; give a smaller shape", flag, ShapeText(shape));
    if (!Fits(shape, *spec)) {
      FailOption("{}: {} cannot be the shape of input {} of {}", flag, ShapeText(shape), Describe(*spec), model.origin);
    }
    placed[spec - model.specs.begin()] = shape;
  }
}

void RequireShapes(const ModelInputs& model, const PartialShapes& given) {
  for (size_t input = 0; input < given.size(); ++input) {
    if (!given[input] && !FixedShape(model.specs[input])) FailFreeAxes(model, model.specs[input]);
  }
}

void CheckSizes(const ModelInputs& model, const std::vector<Shape>& shapes) {
  for (size_t input = 0; input < shapes.size(); ++input) {
    const InputSpec& spec = model.specs[input];
    if (CountElements(shapes[input]).value_or(kMaxRandomBytes + 1) * SizeOf(spec.dtype) > kMaxRandomBytes) {
      Fail("{}: random values of the shape {} for input {} would take more than {} GiB; give a smaller shape",
           model.origin, ShapeText(shapes[input]), Describe(spec), kMaxRandomBytes >> 30);
    }
  }
}

Samples SamplesFromFiles(const ModelInputs& model, const ModelOptions& options, const PartialShapes& given) {
  const std::string_view idle = options.samples ? "--samples" : options.seed ? "--seed" : "--shape-range";
  if (options.samples || options.seed || !options.shape_range.empty()) {
    FailOption("{}: is for random inputs, so it cannot go with --input-data; drop one of the two", idle);
  }
  Samples samples;
  for (const std::string& files : options.input_data) {
    for (std::vector<Feed>& feeds : ReadFeeds(model, files, given, samples.notes))
      samples.items.push_back({.label = Format("sample {}", samples.items.size() + 1), .feeds = std::move(feeds)});
  }
  return samples;
}

void AddToLabel(const std::string& words, Sample& sample) {
  sample.label += (sample.label.empty() ? "" : ", ") + words;
}

Samples RandomSamples(const ModelInputs& model, const ModelOptions& options, const PartialShapes& given,
                      FreeAxes free_axes) {
  const std::vector<NamedShapes> points = ExpandShapeRanges(options.shape_range);
  // The commands that refuse to choose have room for one sample of each shape.
  const auto first_switch = std::ranges::find_if(model.specs, IsSwitch);
  const bool both_ways = first_switch != model.specs.end() && !options.samples && free_axes == FreeAxes::kChoose;
  const size_t repeats = std::max(options.samples.value_or(both_ways ? 2 : 1), 1);
  if (points.size() * repeats > kMaxSamples) {
    FailOption("--samples: {} for each of {} are more than {} runs; ask for fewer", repeats,
               Counted(points.size(), "shape"), Grouped(kMaxSamples));
  }
  Samples samples{.seed = options.seed.value_or(0)};
  std::vector<std::string> chosen;
  std::optional<std::string> idle_mask;
  for (const NamedShapes& point : points) {
    PartialShapes known = given;
    Place(point, "--shape-range", model, known);
    if (free_axes == FreeAxes::kRefuse) RequireShapes(model, known);
    const std::vector<Shape> narrow = ChooseShapes(model, known, 1, chosen);
    const std::vector<Shape> wide = ChooseShapes(model, known, kWideBatch, chosen);
    CheckSizes(model, wide);
    if (samples.items.empty() || idle_mask) idle_mask = IdleMask(model, narrow);
    const auto add = [&](const std::vector<Shape>& shapes, int64_t batch) {
      for (size_t repeat = 0; repeat < repeats; ++repeat) {
        Sample sample{.label = ShapesText(point),
                      .shapes = ShapesText(point),
                      .feeds = RandomFeeds(model, shapes, *samples.seed, repeat),
                      .widened = batch > 1};
        if (wide != narrow) AddToLabel(Format("batch size {}", batch), sample);
        if (repeats > 1) AddToLabel(Format("sample {}", repeat + 1), sample);
        samples.items.push_back(std::move(sample));
      }
    };
    add(narrow, 1);
    if (wide != narrow) add(wide, kWideBatch);
  }
  if (!chosen.empty()) {
    samples.notes.push_back(Format("Free axes were set to {}; --input-shape chooses others.", Listed(chosen, 6)));
  }
  if (both_ways) {
    samples.notes.push_back(
        Format("{} is true in sample 1, and false in sample 2.", Printable(first_switch->name, 80)));
  }
  if (idle_mask) {
    samples.notes.push_back(
        Format("{} hides nothing, so a fault in masking cannot show; give padded inputs with --input-data.",
               Printable(*idle_mask, 80)));
  }
  return samples;
}

// Any two models agree on empty inputs, so those are refused.
void RequireElements(const ModelInputs& model, const Samples& samples) {
  for (const Sample& sample : samples.items) {
    const auto is_empty = [](const Feed& feed) { return feed.tensor->elements() == 0; };
    if (sample.feeds.empty() || !std::ranges::all_of(sample.feeds, is_empty)) return;
  }
  const Feed& first = samples.items[0].feeds[0];
  Fail("{}: input {} has the shape {}, which leaves nothing to compare; give sizes above 0", model.origin,
       Printable(first.name, 80), ShapeText(first.tensor->shape()));
}

void Merge(const InputSpec& other, InputSpec& spec) {
  if (other.dtype != spec.dtype) spec.other_dtype = other.dtype;
  if (other.table_rows > 0 && (spec.table_rows <= 0 || other.table_rows < spec.table_rows)) {
    spec.table_rows = other.table_rows;
  }
  if (spec.any_rank) {
    spec.any_rank = other.any_rank;
    spec.axes = other.axes;
  }
  if (other.axes.size() != spec.axes.size()) return;
  for (size_t i = 0; i < spec.axes.size(); ++i) {
    InputAxis& axis = spec.axes[i];
    if (axis.size < 0) axis.size = other.axes[i].size;
    if (axis.symbol.empty()) axis.symbol = other.axes[i].symbol;
    if (axis.usual <= 0) axis.usual = other.axes[i].usual;
  }
}

}  // namespace

std::vector<InputAxis> AxesOf(const Shape& shape) {
  std::vector<InputAxis> axes;
  for (const int64_t size : shape) axes.push_back({.size = size});
  return axes;
}

Samples MakeSamples(const ModelInputs& model, const ModelOptions& options, FreeAxes free_axes) {
  PartialShapes given(model.specs.size());
  Place(ParseShapes(options.input_shape), "--input-shape", model, given);
  Samples samples = options.input_data.empty() ? RandomSamples(model, options, given, free_axes)
                                               : SamplesFromFiles(model, options, given);
  RequireElements(model, samples);
  if (samples.items.size() == 1) samples.items[0].label.clear();
  return samples;
}

std::string NarrowGoldenNote(const Path& golden) {
  return Format("{} does not run on a batch of {}, so only a batch of 1 was compared.", golden.native(), kWideBatch);
}

std::vector<std::optional<size_t>> PairInputs(const std::vector<std::string>& names, const ModelInputs& model) {
  std::vector<std::optional<size_t>> partners(model.specs.size());
  std::vector<bool> taken(names.size());
  for (size_t input = 0; input < partners.size(); ++input) {
    const auto found = std::ranges::find(names, model.specs[input].name);
    if (found == names.end()) continue;
    partners[input] = found - names.begin();
    taken[found - names.begin()] = true;
  }
  if (names.size() != partners.size()) return partners;
  size_t next = 0;
  for (std::optional<size_t>& partner : partners) {
    while (next < taken.size() && taken[next]) ++next;
    if (!partner) partner = next++;
  }
  return partners;
}

ModelInputs Reconciled(const ModelInputs& model, const ModelInputs& other) {
  ModelInputs merged = model;
  merged.sums_mask = model.sums_mask || other.sums_mask;
  const auto partners = PairInputs(NamesOf(other.specs), model);
  for (size_t input = 0; input < partners.size(); ++input) {
    if (partners[input]) Merge(other.specs[*partners[input]], merged.specs[input]);
  }
  return merged;
}

std::vector<std::string> FrozenAxisGaps(const ModelInputs& target, const ModelInputs& golden,
                                        const ModelOptions& options) {
  if (!options.input_data.empty() || !options.input_shape.empty() || !options.shape_range.empty()) return {};
  const auto partners = PairInputs(NamesOf(golden.specs), target);
  for (size_t input = 0; input < partners.size(); ++input) {
    if (!partners[input]) continue;
    const InputSpec& own = target.specs[input];
    const InputSpec& other = golden.specs[*partners[input]];
    const auto is_as_free = [](const InputAxis& ours, const InputAxis& theirs) {
      return ours.size < 0 || theirs.size >= 0;
    };
    if (own.axes.size() != other.axes.size() || std::ranges::equal(own.axes, other.axes, is_as_free)) continue;
    std::vector<std::string> unused;
    const Shape shape = ChooseShapes(Reconciled(target, golden), PartialShapes(partners.size()), 1, unused)[input];
    return {
        Format("{}: takes only {}, where the golden takes {}; export it with that axis free or, if this size is "
               "all that it needs, say so with --input-shape '{}'",
               target.origin, Describe(own), Describe(other), ShapesText({{Printable(own.name, 80), shape}}))};
  }
  return {};
}

Sample AdaptSample(const Sample& sample, const ModelInputs& other) {
  const std::vector<std::string> names = NamesOf(sample.feeds);
  Sample adapted{.label = sample.label, .shapes = sample.shapes, .widened = sample.widened};
  const auto partners = PairInputs(names, other);
  for (size_t input = 0; input < partners.size(); ++input) {
    if (!partners[input]) {
      Fail("{}: takes {}, but the other model takes {}; compare two forms of one model", other.origin, Describe(other),
           names.empty() ? "no input" : Printable(Listed(names, 8)));
    }
    const Feed& feed = sample.feeds[*partners[input]];
    if (!FittedShape(feed.tensor->shape(), other.specs[input])) {
      Fail(
          "{}: takes {}, but the other model is fed {} of the shape {}; compare two forms of one model, with inputs in "
          "one layout",
          other.origin, Describe(other.specs[input]), Printable(feed.name, 80), ShapeText(feed.tensor->shape()));
    }
    const std::string origin = Format("the other model's input {}", Printable(feed.name, 80));
    adapted.feeds.push_back(
        {other.specs[input].name, FitToInput(feed.tensor, origin, other, other.specs[input], /*may_round=*/true)});
  }
  return adapted;
}

}  // namespace opdiff
