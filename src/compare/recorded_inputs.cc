#include "compare/recorded_inputs.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "compare/units.h"
#include "models/inputs/convert.h"
#include "models/numbers.h"
#include "models/onnx/recording.h"

namespace opdiff {
namespace {

TensorPtr RowOf(const std::vector<int64_t>& ids) {
  const auto fill = [ids](uint64_t first, std::span<double> out) {
    for (double& number : out) number = static_cast<double>(ids[first++]);
  };
  const Shape shape = {1, std::ssize(ids)};
  return Converted(Filled(shape, fill, DType::kFloat64), DType::kInt64, shape);
}

bool IsPort(const CompareOptions& options, std::span<const port::ModuleOutline> golden, WorkerPool& pool) try {
  if (options.mappings.cell || options.mappings.layer) return false;
  const Source source = FindRuns(options.target);
  if (source.traits.naming != Naming::kCalls || RanksOf(source).size() > 1) return false;
  return !options.pairs.empty() ||
         port::IsPortOf(source.reader->Read(source.runs[0], {.call_sites = false}, pool, nullptr), golden);
} catch (const Error&) {
  return false;  // Comparing reads it again, and reports it.
}

}  // namespace

std::vector<Run> ReadSteps(const Path& path, const RunFilter& filter, WorkerPool& pool, Progress* progress) {
  const Plan plan = MakePlanOfOne(FindRuns(path), filter);
  if (RanksOf(plan.target).size() > 1)
    Fail("{}: has several ranks, but a model is run as one process; choose one with --ranks", path.native());
  std::vector<Run> steps;
  for (const PlacePair& places : plan.pairs) {
    Run& run = steps.emplace_back(plan.target.reader->Read(places.target, {}, pool, progress));
    if (run.detail != Detail::kElements || plan.target.traits.naming == Naming::kGraphNodes)
      Fail("{}: holds no tensors of a framework's run; record it with opdiff.record, or with task \"tensor\"",
           run.origin);
  }
  steps[0].gaps.insert(steps[0].gaps.end(), plan.gaps.begin(), plan.gaps.end());
  return steps;
}

std::vector<Sample> PlainCalls(std::span<const Run> steps) {
  const port::Graph graph = port::MakeGraph(steps);
  std::vector<Sample> calls;
  for (const std::vector<int64_t>& text : port::TextsOf(port::ReadIds(graph)))
    calls.push_back({.feeds = {{"input_ids", RowOf(text)}}});
  if (!calls.empty()) return calls;
  const auto first =
      std::ranges::find_if(graph.nodes, [](const port::Node& node) { return HoldsFloats(node.value()); });
  if (first == graph.nodes.end())
    Fail("{}: holds no tensor of floats; record or tap the model's inputs and results", steps[0].origin);
  for (const port::Instance& instance : first->instances) calls.push_back({.feeds = {{"", instance.Open()}}});
  return calls;
}

std::optional<GoldenCalls> FindGoldenCalls(const CompareOptions& options, std::span<const port::ModuleOutline> golden,
                                           WorkerPool& pool) {
  if (LooksLikeOnnx(options.target)) {
    const OnnxModel model = ReadOnnx(options.target);
    ModelInputs inputs = InputsOf(model);
    // The model is run on whole texts, so its cache is empty.
    std::erase_if(inputs.specs,
                  [](const InputSpec& spec) { return Contains(spec.name, "past") || Contains(spec.name, "cache"); });
    return GoldenCalls{.samples = MakeSamples(inputs, options.models).items};
  }
  if (!IsPort(options, golden, pool)) return std::nullopt;
  GoldenCalls calls{ReadSteps(options.target, options.runs, pool, nullptr)};
  calls.samples = PlainCalls(calls.steps);
  return calls;
}

}  // namespace opdiff
