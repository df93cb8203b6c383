#include "models/onnx/probes.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "models/mapped.h"
#include "models/onnx/noise.h"
#include "models/value_range.h"

namespace opdiff {
namespace {

// The largest magnitudes of the probes. All are far from the end of float16.
constexpr double kProbeSizes[] = {4, 64, 1024};
// A region that is not linear may magnify its rounding on such values.
constexpr double kMostApart = 0.05;

bool HasThreshold(const OnnxNode* node) {
  constexpr std::string_view kTypes[] = {"Clip", "Relu",        "LeakyRelu", "PRelu", "ThresholdedRelu",
                                         "Elu",  "Selu",        "Celu",      "Abs",   "Min",
                                         "Max",  "HardSigmoid", "HardSwish", "Shrink"};
  return std::ranges::count(kTypes, node->type) > 0;
}

bool IsPiecewiseLinear(const OnnxNode* node) {
  constexpr std::string_view kFamilies[] = {"Conv",      "ConvTranspose", "MatMul", "BatchNormalization",
                                            "Add",       "Sub",           "Mul",    "Pad",
                                            "Transpose", "Reshape",       "Flatten"};
  return node->constant || OnlyRecodes(node->type) || HasThreshold(node) ||
         std::ranges::count(kFamilies, FamilyOf(node->type)) > 0;
}

bool AreLinear(const OnnxRegion& target, const OnnxRegion& golden) {
  return std::ranges::all_of(target.nodes, IsPiecewiseLinear) && std::ranges::all_of(golden.nodes, IsPiecewiseLinear);
}

// Says which nodes with a threshold have no like on the other side.
std::vector<std::string> LoneThresholds(const NodePairs& nodes) {
  std::vector<std::string> phrases;
  for (const auto& [side, lone] : {std::pair("target", &nodes.target_only), std::pair("golden", &nodes.golden_only)}) {
    for (const OnnxNode* node : *lone) {
      if (HasThreshold(node)) phrases.push_back(Format("{} ({}) is only in the {}", node->name, node->type, side));
    }
  }
  const auto given = [](const OnnxNode* node) {
    return std::ssize(node->inputs) - std::ranges::count(node->inputs, "");
  };
  for (const auto& [own, other] : nodes.pairs) {
    if (HasThreshold(own) && given(own) != given(other))
      phrases.push_back(
          Format("{} has {}, against {} in the golden", own->name, Counted(given(own), "input"), given(other)));
  }
  return phrases;
}

// `partner` gives the golden's name for an input, which seeds its values. Integers stay as they were recorded.
StoredValue Probe(const Recording& recording, const OnnxRegion& region, double size,
                  const std::function<std::string(const std::string&)>& partner, OnnxRuntime& runtime) {
  StoredValues inputs;
  for (const std::string& input : region.inputs) {
    const TensorPtr numbers = recording.Numbers(input);
    const uint64_t seed = std::hash<std::string>()(partner(input));
    const TensorPtr wild = Mapped(numbers, [=](uint64_t place, double) { return size * Noise(seed, place); });
    inputs[input] =
        IsFloat(numbers->dtype()) ? runtime.Store(*recording.Encoded(input, wild)) : recording.Stored(input);
  }
  if (region.nodes.empty()) return inputs.at(region.outputs[0]);
  runtime.Load(recording.model(), region, inputs);
  return runtime.Run(inputs, {region.outputs[0]}).at(region.outputs[0]);
}

// The relative error between the two regions on values up to that size. 0 if they cannot be given the same ones.
double Apart(const PairedGraphs& graphs, const OnnxRegion& target, const OnnxRegion& golden, double size,
             OnnxRuntime& runtime, WorkerPool& pool) {
  const auto partner = [&](const std::string& input) {
    return graphs.partners().contains(input) ? graphs.partners().at(input) : "";
  };
  std::set<std::string> starts;
  for (const std::string& input : target.inputs) starts.insert(partner(input));
  if (starts != std::set(golden.inputs.begin(), golden.inputs.end())) return 0;
  StoredValue own;
  StoredValue other;
  const auto run = [&] {
    own = Probe(graphs.target(), target, size, partner, runtime);
    other = Probe(graphs.golden(), golden, size, std::identity(), runtime);
  };
  // Such values may be outside what the regions take, as where they become indices.
  if (RejectionOf(run) || CountElements(own.shape) != CountElements(other.shape)) return 0;
  return MeasureBesideMasks(graphs.target().Numbers(target.outputs[0], own),
                            graphs.golden().Numbers(golden.outputs[0], other), false, pool)
      .RelativeError();
}

}  // namespace

std::optional<std::string> ProbeThresholds(const PairedGraphs& graphs, const OnnxRegion& target,
                                           const OnnxRegion& golden, const NodePairs& nodes, double limit,
                                           OnnxRuntime& runtime, WorkerPool& pool) {
  const std::vector<std::string> phrases = LoneThresholds(nodes);
  if (!AreLinear(target, golden)) limit = kMostApart;
  for (const double size : kProbeSizes) {
    if (!phrases.empty() && Apart(graphs, target, golden, size, runtime, pool) > limit)
      return Format("{}, and the two differ on values from -{} to {}", Listed(phrases), size, size);
  }
  return std::nullopt;
}

std::optional<std::string> ProbeLinearLayers(const PairedGraphs& graphs, const OnnxRegion& target,
                                             const OnnxRegion& golden, double limit, OnnxRuntime& runtime,
                                             WorkerPool& pool) {
  if (!AreLinear(target, golden) || !(Apart(graphs, target, golden, 1, runtime, pool) > limit)) return std::nullopt;
  return "its weights are in another form than the golden's, and give other results on values from -1 to 1";
}

}  // namespace opdiff
