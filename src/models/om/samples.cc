#include "models/om/samples.h"

#include "base/fail.h"
#include "base/text.h"
#include "models/inputs/meaning.h"
#include "models/inputs/random_inputs.h"
#include "models/inputs/shape_flags.h"
#include "models/om/aipp.h"

namespace opdiff {
namespace {

void TakePixels(const Shape& shape, InputSpec& spec) {
  spec = {.name = spec.name, .dtype = DType::kUInt8, .axes = AxesOf(shape)};
}

// `inputs`, where those with AIPP take the pixels for the shapes that `sample` has.
ModelInputs WithPixels(const OmModel& model, ModelInputs inputs, const Sample& sample) {
  for (const Aipp& aipp : model.aipps) {
    const Shape shape = PixelShape(aipp, model.inputs.specs[aipp.input], sample.feeds[aipp.input].tensor->shape());
    if (!CountElements(shape)) {
      Fail("{}: its AIPP takes images of the shape {}, which cannot be; build it again", model.path.native(),
           ShapeText(shape));
    }
    TakePixels(shape, inputs.specs[aipp.input]);
  }
  return inputs;
}

Samples PixelsFromFiles(const OmModel& model, const ModelInputs& inputs, ModelOptions options, FreeAxes free_axes) {
  const Samples shaped = MakeSamples(inputs, {.input_shape = options.input_shape}, free_axes);
  NamedShapes shapes = ParseShapes(options.input_shape);
  for (const Aipp& aipp : model.aipps) {
    std::erase_if(shapes, [&](const NamedShape& shape) { return shape.name == inputs.specs[aipp.input].name; });
  }
  options.input_shape = ShapesText(shapes);
  return MakeSamples(WithPixels(model, inputs, shaped.items[0]), options, free_axes);
}

}  // namespace

Samples MakeOmSamples(const OmModel& model, const ModelInputs& inputs, const ModelOptions& options,
                      FreeAxes free_axes) {
  if (model.aipps.empty()) return MakeSamples(inputs, options, free_axes);
  if (!options.input_data.empty()) return PixelsFromFiles(model, inputs, options, free_axes);
  Samples samples = MakeSamples(inputs, options, free_axes);
  for (size_t i = 0; i < samples.items.size(); ++i) {
    Sample& sample = samples.items[i];
    const ModelInputs pixels = WithPixels(model, inputs, sample);
    std::vector<Shape> shapes;
    for (const Feed& feed : sample.feeds) shapes.push_back(feed.tensor->shape());
    for (const Aipp& aipp : model.aipps) shapes[aipp.input] = *FixedShape(pixels.specs[aipp.input]);
    sample.feeds = RandomFeeds(pixels, shapes, *samples.seed, i);
  }
  return samples;
}

Sample GoldenSample(const OmModel& target, const Sample& sample, const OmRun& run, const ModelInputs& golden,
                    const OmModel* golden_om) {
  const auto partners = PairInputs(NamesOf(sample.feeds), golden);
  Sample processed = sample;
  ModelInputs wanted = golden;
  for (size_t input = 0; input < partners.size(); ++input) {
    if (!partners[input]) continue;
    const Aipp* aipp = target.AippOf(*partners[input]);
    const Aipp* own = golden_om != nullptr ? golden_om->AippOf(input) : nullptr;
    TensorPtr& tensor = processed.feeds[*partners[input]].tensor;
    if (own != nullptr && (aipp == nullptr || aipp->pixels != own->pixels)) {
      Fail("{}: takes pixels for input {}, in a format that {} does not; {}", golden.origin,
           Printable(wanted.specs[input].name, 80), target.path.native(),
           aipp == nullptr ? "swap the two models" : "build both with one AIPP input format");
    }
    if (own != nullptr) {
      const Shape shape = ShapeOfInput(*golden_om, input, tensor->shape());
      TakePixels(PixelShape(*own, golden.specs[input], shape), wanted.specs[input]);
    } else if (aipp != nullptr && !run.leaves.empty()) {
      tensor = ReadAippOutput(target, *aipp, run.leaves, golden.specs[input]);
    } else if (aipp != nullptr) {
      wanted.specs[input] = {.name = golden.specs[input].name, .dtype = DType::kUInt8, .any_rank = true};
    }
  }
  return AdaptSample(processed, wanted);
}

}  // namespace opdiff
