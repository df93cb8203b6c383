#include "models/om/aipp.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "models/inputs/meaning.h"
#include "models/inputs/random_inputs.h"
#include "models/inputs/shape_flags.h"
#include "models/om/outputs.h"
#include "read/ascend/view.h"
#include "tensor/views.h"

namespace opdiff {
namespace {

using ascend::GraphOp;

// In the order of Aipp::Pixels, which the compiler numbers from 1.
constexpr std::string_view kPixelNames[] = {"YUV420SP_U8", "XRGB8888_U8", "RGB888_U8", "YUV400_U8"};

// From the nested attribute, else from the "key:value,..." text that some versions keep in place of a path.
std::string Setting(const GraphOp& op, std::string_view key) {
  if (const ascend::Attribute* nested = op.attributes.Find("aipp")) {
    if (const auto number = nested->members.Integer(key)) return std::to_string(*number);
    if (const std::string_view text = nested->members.Text(key); !text.empty()) return std::string(text);
  }
  std::string text(op.attributes.Text("aipp_config_path"));
  std::erase_if(text, [](char c) { return Contains("\"{}\n", {&c, 1}); });
  for (const std::string_view entry : ListItems(text, ',')) {
    const auto sides = ListItems(entry, ':');
    if (sides.size() == 2 && sides[0] == key) return std::string(sides[1]);
  }
  return "";
}

Aipp::Pixels PixelsOf(const GraphOp& op, const OmModel& model) {
  const std::string format = Setting(op, "input_format");
  for (size_t i = 0; i < std::size(kPixelNames); ++i) {
    if (format == kPixelNames[i] || format == std::to_string(i + 1)) return static_cast<Aipp::Pixels>(i);
  }
  Fail("{}: the AIPP operator {} has the input format '{}'; only {} can be fed", model.path.native(),
       Printable(op.name, 80), Printable(format, 40), Listed({std::begin(kPixelNames), std::end(kPixelNames)}));
}

// Follows first inputs up to a Data operator. A gear's copy of one has a suffix to its name.
size_t InputOf(const GraphOp& aipp, const ascend::Graph& graph, const OmModel& model) {
  const GraphOp* op = &aipp;
  for (size_t steps = 0; steps < graph.ops.size() && op->type != "Data" && !op->inputs.empty(); ++steps) {
    const auto producer =
        std::ranges::find(graph.ops, op->inputs[0].substr(0, op->inputs[0].rfind(':')), &GraphOp::name);
    if (producer == graph.ops.end()) break;
    op = &*producer;
  }
  const std::vector<InputSpec>& specs = model.inputs.specs;
  const auto found =
      std::ranges::find(specs, op->name.substr(0, op->name.find("_ascend_mbatch_batch_")), &InputSpec::name);
  if (found == specs.end()) {
    Fail("{}: the AIPP operator {} reads none of the model's inputs; build the model without --insert_op_conf",
         model.path.native(), Printable(aipp.name, 80));
  }
  return found - specs.begin();
}

bool ChannelsLast(const InputSpec& spec) {
  const auto is_channels = [&](size_t axis) { return spec.axes[axis].size >= 1 && spec.axes[axis].size <= 4; };
  return spec.axes.size() == 4 && is_channels(3) && !is_channels(1);
}

void RestoreShape(const GraphOp& op, InputSpec& spec) {
  const ascend::Attribute* shape =
      op.output_descriptors.empty() ? nullptr : op.output_descriptors[0].attributes.Find("origin_shape");
  spec.dtype = DType::kUInt8;
  if (shape != nullptr && shape->integers.size() == 4) spec.axes = AxesOf(shape->integers);
}

void RequireImage(const InputSpec& spec) {
  if (spec.axes.size() == 4) return;
  Fail("input {} goes through AIPP, but has {} axes; build the model for images of four", Printable(spec.name, 80),
       spec.axes.size());
}

ascend::DumpTensor FindOutput(const OmModel& model, const Aipp& aipp, const std::vector<Path>& folders) {
  for (const std::string& op : aipp.ops) {
    if (const std::optional<ascend::Dump> dump = FindDump(op, folders)) return dump->outputs[0];
  }
  Fail(
      "{}: the output of the AIPP operator {} was not dumped, and the golden needs it as its input; if it was fused "
      "with the next operator, build the model with --buffer_optimize=off_optimize",
      model.path.native(), Printable(aipp.ops[0], 80));
}

// The uint8 tensor that stands for an input of that shape: [N, H, W, bytes], or [N, H * 3 / 2, W] in YUV420.
Shape PixelShape(const Aipp& aipp, const InputSpec& spec, const Shape& shape) {
  RequireImage(spec);
  const size_t rows = ChannelsLast(spec) ? 1 : 2;
  const int64_t height = aipp.height > 0 ? aipp.height : shape[rows];
  const int64_t width = aipp.width > 0 ? aipp.width : shape[rows + 1];
  if (aipp.pixels == Aipp::Pixels::kYuv420) return {shape[0], std::min(height, INT64_MAX / 3) * 3 / 2, width};
  return {shape[0], height, width, aipp.pixels == Aipp::Pixels::kXrgb ? 4 : aipp.pixels == Aipp::Pixels::kRgb ? 3 : 1};
}

// What the Aipp operator made of the pixels, in the axes that `wanted` has. `folders` hold the model's dumps.
TensorPtr ReadAippOutput(const OmModel& model, const Aipp& aipp, const std::vector<Path>& folders,
                         const InputSpec& wanted) {
  const ascend::DumpTensor output = FindOutput(model, aipp, folders);
  const Shape& stored = output.shape;
  if (stored.size() != 5 || stored[1] != 1) {
    const ascend::View view = ascend::LogicalView(output, {});
    if (view.tiled) {
      Fail(
          "{}: is stored as {} {} without a logical shape, so the image cannot be told from its padding; convert the "
          "model without AIPP",
          output.name, LayoutName(output.layout), ShapeText(stored));
    }
    const bool flat = output.original_shape.size() == 4 && view.shape.size() != 4 &&
                      CountElements(output.original_shape) == CountElements(view.shape);
    return flat ? Reshaped(view.Open(), output.original_shape) : view.Open();
  }
  const bool last = ChannelsLast(wanted);
  int64_t channels = wanted.axes.size() == 4 ? wanted.axes[last ? 3 : 1].size : -1;
  if (channels < 0) channels = aipp.pixels == Aipp::Pixels::kGrey ? 1 : 3;
  const TensorPtr image = Sliced(Reshaped(output.Open(), {stored[0], stored[2], stored[3], stored[4]}), 3, 0,
                                 std::min(channels, stored[4]));
  return last ? image : Permuted(image, {0, 3, 1, 2});
}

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

void ReadAipps(OmModel& model) {
  for (const ascend::Graph& graph : model.compiled.graphs) {
    for (const GraphOp& op : graph.ops) {
      if (op.type != "Aipp") continue;
      const size_t input = InputOf(op, graph, model);
      if (model.AippOf(input) == nullptr) {
        model.aipps.push_back({.input = input,
                               .pixels = PixelsOf(op, model),
                               .height = ParseCount(Setting(op, "src_image_size_h")).value_or(0),
                               .width = ParseCount(Setting(op, "src_image_size_w")).value_or(0)});
        RestoreShape(op, model.inputs.specs[input]);
      }
      std::ranges::find(model.aipps, input, &Aipp::input)->ops.push_back(op.name);
    }
  }
}

Shape SourceShape(const InputSpec& spec, const Shape& pixels) {
  RequireImage(spec);
  Shape shape;
  for (const InputAxis& axis : spec.axes) shape.push_back(axis.size);
  const size_t rows = ChannelsLast(spec) ? 1 : 2;
  for (size_t axis = 0; axis < std::min<size_t>(pixels.size(), 3); ++axis) {
    if (pixels[axis] < 0) shape[axis == 0 ? 0 : rows + axis - 1] = -1;
  }
  return shape;
}

Shape ShapeOfInput(const OmModel& model, size_t input, const Shape& fed) {
  const Aipp* aipp = model.AippOf(input);
  if (aipp == nullptr) return fed;
  const InputSpec& spec = model.inputs.specs[input];
  RequireImage(spec);
  const int64_t height = aipp->pixels == Aipp::Pixels::kYuv420 ? (fed[1] * 2 + 2) / 3 : fed[1];
  Shape shape = ChannelsLast(spec) ? Shape{fed[0], height, fed[2], 3} : Shape{fed[0], 3, height, fed[2]};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (spec.axes[axis].size >= 0) shape[axis] = spec.axes[axis].size;
  }
  return shape;
}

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
