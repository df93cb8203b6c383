#include "compare/export.h"

#include <algorithm>
#include <cstring>

#include "base/format.h"
#include "base/text.h"
#include "compare/recorded_inputs.h"
#include "models/inputs/convert.h"
#include "models/numbers.h"
#include "models/om/model.h"
#include "models/onnx/recording.h"
#include "run/operators.h"
#include "run/saved.h"
#include "tensor/views.h"

namespace opdiff {
namespace {

using port::Purpose;
using port::PurposeOf;

bool IsModelFile(const Path& path) { return LooksLikeOnnx(path) || IsOmFile(path); }

int64_t AxisOf(const InputSpec& spec, size_t axis) { return axis < spec.axes.size() ? spec.axes[axis].size : -1; }

// An empty cache: its batch axis comes first, and its other free axis counts the tokens.
TensorPtr EmptyCache(const InputSpec& spec, int64_t rows) {
  Shape shape;
  for (const InputAxis& axis : spec.axes) shape.push_back(axis.size >= 0 ? axis.size : shape.empty() ? rows : 0);
  if (std::ranges::count(shape, 0) == 0) return nullptr;
  return Converted(Filled(shape, [](uint64_t, std::span<double>) {}), spec.dtype, shape);
}

// What a tokenizer would give for this input beside the ids, if the model was run without it.
TensorPtr Usual(const InputSpec& spec, const Shape& ids) {
  const Purpose purpose = PurposeOf(spec.name);
  if (purpose > Purpose::kTypes) return IsExact(spec.dtype) ? nullptr : EmptyCache(spec, ids[0]);
  const bool counts = purpose == Purpose::kPositions;
  const double constant = purpose == Purpose::kMask ? 1 : 0;
  const auto fill = [=, length = static_cast<uint64_t>(ids.back())](uint64_t first, std::span<double> out) {
    for (double& number : out) number = counts ? static_cast<double>(first++ % length) : constant;
  };
  return Converted(Filled(ids, fill, DType::kFloat64), spec.dtype, ids);
}

// One of the two may take an image's channels first, and the other last.
TensorPtr InItsLayout(const InputSpec& spec, const TensorPtr& tensor) {
  for (const std::vector<size_t>& order : {std::vector<size_t>{0, 1, 2, 3}, {0, 2, 3, 1}, {0, 3, 1, 2}}) {
    bool fits = tensor->shape().size() == order.size();
    for (size_t axis = 0; axis < order.size() && fits; ++axis)
      fits = AxisOf(spec, axis) < 0 || AxisOf(spec, axis) == tensor->shape()[order[axis]];
    if (fits) return Permuted(tensor, order);
  }
  return tensor;
}

// Each input takes the tensor of its name, or else the next one of its kind.
Sample FeedFrom(const ModelInputs& model, std::vector<Feed> given, const std::string& origin) {
  Sample sample;
  const auto take = [&](const auto& fits) {
    const auto found = std::ranges::find_if(given, fits);
    return found == given.end() ? nullptr : std::exchange(found->tensor, nullptr);
  };
  for (const InputSpec& spec : model.specs)
    sample.feeds.push_back(
        {spec.name, take([&](const Feed& feed) { return feed.name == spec.name && feed.tensor != nullptr; })});
  Shape ids;
  for (size_t index = 0; index < model.specs.size(); ++index) {
    const InputSpec& spec = model.specs[index];
    TensorPtr& tensor = sample.feeds[index].tensor;
    const auto is_alike = [&](const Feed& feed) {
      const bool is_other = std::max(PurposeOf(feed.name), PurposeOf(spec.name)) < Purpose::kUnknown &&
                            PurposeOf(feed.name) != PurposeOf(spec.name);
      return feed.tensor != nullptr && !is_other && PurposeOf(feed.name) != Purpose::kLabels &&
             IsExact(feed.tensor->dtype()) == IsExact(spec.dtype) &&
             (spec.any_rank || feed.tensor->shape().size() == spec.axes.size());
    };
    if (tensor == nullptr) tensor = take(is_alike);
    if (tensor == nullptr && !ids.empty()) tensor = Usual(spec, ids);
    if (tensor == nullptr) {
      Fail("{}: has nothing to feed the input {} of {}; give it to the recorded model under that name", origin,
           Printable(spec.name, 80), model.origin);
    }
    tensor = InItsLayout(spec, tensor);
    const Shape shape = tensor->shape();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (AxisOf(spec, axis) < 0 || AxisOf(spec, axis) == shape[axis]) continue;
      Fail("{}: was given {} as {}, but {} takes {} along its axis {}; record with the shape that it was exported for",
           origin, Printable(spec.name, 80), ShapeText(shape), model.origin, AxisOf(spec, axis), axis);
    }
    if (ids.empty() && IsExact(spec.dtype)) ids = shape;
    if (tensor->dtype() != spec.dtype) tensor = Converted(tensor, spec.dtype, shape);
  }
  return sample;
}

// One for each pass, with its own arguments. The model has no state, so a generation is run as whole texts instead.
std::vector<Sample> SamplesOf(std::span<const Run> steps, const ModelInputs& model) {
  const port::Graph graph = port::MakeGraph(steps);
  const std::vector<port::Batch> batches = port::ReadIds(graph);
  std::vector<Sample> samples = PlainCalls(steps);
  int64_t rows = 0;
  for (const port::Batch& batch : batches) rows += batch.rows;
  if (steps[0].saved_by_hand || (!batches.empty() && rows != std::ssize(samples))) {
    for (Sample& sample : samples) sample = FeedFrom(model, sample.feeds, steps[0].origin);
    return samples;
  }
  samples.clear();
  for (const port::Pass& pass : graph.passes) {
    std::vector<Feed> given;
    for (const Value* value : port::GivenValues(pass)) {
      if (!value->file.empty() && !IsCached(*value))
        given.push_back({std::string(value->slot), pass.run->open(*value)});
    }
    samples.push_back(FeedFrom(model, std::move(given), pass.run->origin));
  }
  return samples;
}

std::vector<Sample> SamplesFor(const CompareOptions& options, std::span<const Run> steps, const ModelInputs& model) {
  if (!steps[0].saved) {
    if (!options.models.input_data.empty() || !options.models.input_shape.empty())
      Fail("{}: holds the inputs, so --input-data and --input-shape have no use; leave them out", steps[0].origin);
    return SamplesOf(steps, model);
  }
  if (steps[0].saved->checkpoint || options.models.input_data.size() != 1) {
    Fail("{}: is not a model, but {} is; give two models, a recording, or saved outputs with their one --input-data",
         steps[0].origin, model.origin);
  }
  return MakeSamples(model, options.models, FreeAxes::kRefuse).items;
}

// The runtime's scratch files hold the tensors, so each run keeps it alive.
struct Session {
  Session(const Path& path, const std::string& provider) : runtime(provider), model(ReadOnnx(path)) {
    DropUnusedNodes(model.graph);
  }

  OnnxRuntime runtime;
  OnnxModel model;
};

}  // namespace

bool IsExport(const CompareOptions& options) {
  if (options.target_in_memory || options.golden_in_memory || options.golden.empty() || options.golden_model)
    return false;
  return (LooksLikeOnnx(options.target) && !IsModelFile(options.golden)) ||
         (LooksLikeOnnx(options.golden) && !IsModelFile(options.target));
}

MeasuredRuns MeasureExport(const CompareOptions& options, const port::Job& job, WorkerPool& pool, Progress* progress) {
  const size_t exported = LooksLikeOnnx(options.target) ? port::kTarget : port::kGolden;
  const bool is_target = exported == port::kTarget;
  std::array<std::vector<Run>, 2> runs;
  runs[1 - exported] = ReadSteps(is_target ? options.golden : options.target, options.runs, pool, progress);
  const auto session =
      std::make_shared<Session>(is_target ? options.target : options.golden,
                                is_target ? options.models.target_provider : options.models.golden_provider);
  const std::vector<Sample> samples = SamplesFor(options, runs[1 - exported], InputsOf(session->model));
  const Optimization level =
      options.models.optimization.empty() ? Optimization::kAll : ParseOptimization(options.models.optimization);
  OnnxRuntime& runtime = session->runtime;
  const std::optional<OnnxModel> inlined =
      session->model.has_functions ? Optimized(session->model, Optimization::kNone, runtime) : std::nullopt;
  for (const Sample& sample : samples) {
    const StoredValues inputs = StoreSample(sample, runtime);
    runtime.Load(session->model, level);
    const StoredValues untouched = runtime.Run(inputs, NamesOf(session->model.graph.outputs));
    const OnnxModel& watched = inlined ? *inlined : session->model;
    Run& run =
        runs[exported].emplace_back(Recording(watched, RecordTensors(watched, inputs, runtime)).ToRunWith(untouched));
    run.open = [session, open = std::move(run.open)](const Value& value) { return open(value); };
  }
  std::optional<MeasuredRuns> views = port::Compare(runs, port::Ground::kOtherCode, job, pool, progress);
  if (!views) {
    Fail(
        "{}: nothing that it computes is near a tensor of {}; check that both are the same model, with the same "
        "weights",
        runs[port::kTarget][0].origin, runs[port::kGolden][0].origin);
  }
  return std::move(*views);
}

}  // namespace opdiff
