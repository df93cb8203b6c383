#include "models/onnx/probes.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "models/mapped.h"
#include "models/onnx/noise.h"
#include "models/value_range.h"
#include "tensor/derived.h"

namespace opdiff {
namespace {

// The largest magnitudes of the probes. The last is near the end of float16, so only linear regions get it.
constexpr double kProbeSizes[] = {4, 64, 1024, 32768};
// A region that is not linear may magnify its rounding on such values.
constexpr double kMostApart = 0.05;

bool HasThreshold(const OnnxNode* node) {
  constexpr std::string_view kTypes[] = {"Clip", "Relu",        "LeakyRelu", "PRelu", "ThresholdedRelu",
                                         "Elu",  "Selu",        "Celu",      "Abs",   "Min",
                                         "Max",  "HardSigmoid", "HardSwish", "Shrink"};
  return std::ranges::count(kTypes, node->type) > 0;
}

// Between linear nodes these spell a threshold. Elsewhere they mostly apply a mask.
bool Chooses(const OnnxNode* node) {
  return node->type == "Where" || node->type.starts_with("Greater") || node->type.starts_with("Less");
}

bool IsPiecewiseLinear(const OnnxNode* node) {
  constexpr std::string_view kFamilies[] = {"Conv",      "ConvTranspose", "MatMul", "BatchNormalization",
                                            "Add",       "Sub",           "Mul",    "Pad",
                                            "Transpose", "Reshape",       "Flatten"};
  return node->constant || OnlyRecodes(node->type) || HasThreshold(node) || Chooses(node) ||
         std::ranges::count(kFamilies, FamilyOf(node->type)) > 0;
}

bool AreLinear(const OnnxRegion& target, const OnnxRegion& golden) {
  return std::ranges::all_of(target.nodes, IsPiecewiseLinear) && std::ranges::all_of(golden.nodes, IsPiecewiseLinear);
}

// Says which nodes with a threshold have no like on the other side.
std::vector<std::string> LoneThresholds(const NodePairs& nodes, bool linear) {
  std::vector<std::string> phrases;
  for (const auto& [side, lone] : {std::pair("target", &nodes.target_only), std::pair("golden", &nodes.golden_only)}) {
    for (const OnnxNode* node : *lone) {
      if (HasThreshold(node) || (linear && Chooses(node)))
        phrases.push_back(Format("{} ({}) is only in the {}", node->name, node->type, side));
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

// 0 to rows - 1 along the last axis, in the type and with as many axes as `like`.
TensorPtr AllIndices(const Tensor& like, int64_t rows) {
  Shape shape(std::max<size_t>(like.shape().size(), 1), 1);
  shape.back() = rows;
  return Computed(like.dtype(), shape, Access::kRandom,
                  [size = SizeOf(like.dtype())](uint64_t first, size_t count, std::byte* out) {
                    for (uint64_t index = first; index < first + count; ++index)
                      std::memcpy(out + (index - first) * size, &index, size);
                  });
}

// `partner` gives the golden's name for an input, which seeds its values. Integers stay as they were recorded,
// unless `rows` is given: then they are each index of a table of so many.
StoredValue Probe(const Recording& recording, const OnnxRegion& region, double size, int64_t rows,
                  const std::function<std::string(const std::string&)>& partner, OnnxRuntime& runtime) {
  StoredValues inputs;
  for (const std::string& input : region.inputs) {
    const TensorPtr numbers = recording.Numbers(input);
    const uint64_t seed = std::hash<std::string>()(partner(input));
    const TensorPtr wild = Mapped(numbers, [=](uint64_t place, double) { return size * Noise(seed, place); });
    inputs[input] = IsFloat(numbers->dtype()) ? runtime.Store(*recording.Encoded(input, wild))
                    : rows > 0                ? runtime.Store(*AllIndices(*numbers, rows))
                                              : recording.Stored(input);
  }
  if (region.nodes.empty()) return inputs.at(region.outputs[0]);
  runtime.Load(recording.model(), region, inputs);
  return runtime.Run(inputs, {region.outputs[0]}).at(region.outputs[0]);
}

// The relative error between the two regions on values up to that size. NaN if they cannot be given the same ones.
double Apart(const PairedGraphs& graphs, const OnnxRegion& target, const OnnxRegion& golden, double size,
             OnnxRuntime& runtime, WorkerPool& pool, int64_t rows = 0) {
  const auto partner = [&](const std::string& input) {
    return graphs.partners().contains(input) ? graphs.partners().at(input) : "";
  };
  std::set<std::string> starts;
  for (const std::string& input : target.inputs) starts.insert(partner(input));
  if (starts != std::set(golden.inputs.begin(), golden.inputs.end())) return NAN;
  StoredValue own;
  StoredValue other;
  const auto run = [&] {
    own = Probe(graphs.target(), target, size, rows, partner, runtime);
    other = Probe(graphs.golden(), golden, size, rows, std::identity(), runtime);
  };
  // Such values may be outside what the regions take, as where they become indices.
  if (RejectionOf(run) || CountElements(own.shape) != CountElements(other.shape)) return NAN;
  return MeasureBesideMasks(graphs.target().Numbers(target.outputs[0], own),
                            graphs.golden().Numbers(golden.outputs[0], other), false, pool)
      .RelativeError();
}

}  // namespace

std::optional<std::string> ProbeThresholds(const PairedGraphs& graphs, const OnnxRegion& target,
                                           const OnnxRegion& golden, const NodePairs& nodes, double limit,
                                           OnnxRuntime& runtime, WorkerPool& pool) {
  const bool linear = AreLinear(target, golden);
  const std::vector<std::string> phrases = LoneThresholds(nodes, linear);
  if (!linear) limit = kMostApart;
  for (const double size : std::span(kProbeSizes).first(std::size(kProbeSizes) - (linear ? 0 : 1))) {
    if (!phrases.empty() && Apart(graphs, target, golden, size, runtime, pool) > limit)
      return Format("{}, and the two differ on values from -{} to {}", Listed(phrases), size, size);
  }
  return std::nullopt;
}

std::optional<std::string> ProbeTable(const PairedGraphs& graphs, const OnnxRegion& target, const OnnxRegion& golden,
                                      int64_t rows, double limit, OnnxRuntime& runtime, WorkerPool& pool) {
  if (Apart(graphs, target, golden, 1, runtime, pool, rows) <= limit) return std::nullopt;
  return "its table is in another form than the golden's, and is not shown to give the same for every index";
}

std::optional<std::string> ProbeLinearLayers(const PairedGraphs& graphs, const OnnxRegion& target,
                                             const OnnxRegion& golden, double limit, OnnxRuntime& runtime,
                                             WorkerPool& pool) {
  if (!AreLinear(target, golden) || !(Apart(graphs, target, golden, 1, runtime, pool) > limit)) return std::nullopt;
  return "its weights are in another form than the golden's, and give other results on values from -1 to 1";
}

}  // namespace opdiff
