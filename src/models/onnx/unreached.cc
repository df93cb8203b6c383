// Two models can agree on every sample and still differ: in the row of a table that no token selected, in the bound of
// a Clip that no value came near, or in a branch that was not taken. So the regions that agree are also compared as
// they are written.
//
// A healthy conversion changes weights and attributes too, as when it moves a scale from one layer to the next. To tell
// the two apart, the region runs with the golden's value in place of the target's. If that spoils its result, the
// inputs did reach the difference, and something else makes up for it. If the result stays, they did not.

#include "models/onnx/unreached.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/difference.h"
#include "models/numbers.h"
#include "models/onnx/differences.h"
#include "models/onnx/trial.h"
#include "tensor/derived.h"

namespace opdiff {
namespace {

// Where two regions are written so differently that there are no weights to set against each other, both run on random
// values that the samples may never give them. Each function returns a sentence if their results then part. `limit`
// is the most that rounding parts linear layers by.

// The largest magnitudes of the probes. The last is near the end of float16, so only linear regions get it.
constexpr double kProbeSizes[] = {4, 64, 1024, 32768};
// A region that is not linear may magnify its rounding on such values.
constexpr double kMostApart = 0.05;

bool HasThreshold(const OnnxNode* node) {
  return IsOneOf(node->type, {"Clip", "Relu", "LeakyRelu", "PRelu", "ThresholdedRelu", "Elu", "Selu", "Celu", "Abs",
                              "Min", "Max", "HardSigmoid", "HardSwish", "Shrink"});
}

// Between linear nodes these spell a threshold. Elsewhere they mostly apply a mask.
bool Chooses(const OnnxNode* node) {
  return node->type == "Where" || node->type.starts_with("Greater") || node->type.starts_with("Less");
}

bool IsPiecewiseLinear(const OnnxNode* node) {
  return node->constant || OnlyRecodes(node->type) || HasThreshold(node) || Chooses(node) ||
         IsOneOf(FamilyOf(node->type), {"Conv", "ConvTranspose", "MatMul", "BatchNormalization", "Add", "Sub", "Mul",
                                        "Pad", "Transpose", "Reshape", "Flatten"});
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

// Probes thresholds that are spelt with other nodes: a Relu for a Clip from 0 to 6, or nothing for an Abs.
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

// Probes a table of so many rows that was scaled or shifted, of which the samples select only a few.
std::optional<std::string> ProbeTable(const PairedGraphs& graphs, const OnnxRegion& target, const OnnxRegion& golden,
                                      int64_t rows, double limit, OnnxRuntime& runtime, WorkerPool& pool) {
  if (Apart(graphs, target, golden, 1, runtime, pool, rows) <= limit) return std::nullopt;
  return "its table is in another form than the golden's, and is not shown to give the same for every index";
}

// Probes linear layers whose weights were folded, scaled or transposed. The samples may leave a channel at zero, and so
// hide its weights.
std::optional<std::string> ProbeLinearLayers(const PairedGraphs& graphs, const OnnxRegion& target,
                                             const OnnxRegion& golden, double limit, OnnxRuntime& runtime,
                                             WorkerPool& pool) {
  if (!AreLinear(target, golden) || !(Apart(graphs, target, golden, 1, runtime, pool) > limit)) return std::nullopt;
  return "its weights are in another form than the golden's, and give other results on values from -1 to 1";
}

// Random values cancel otherwise than the samples do, so rounding may weigh more on them.
constexpr double kProbeMargin = 4;
constexpr double kProbeFloor = 1e-3;

// Which inputs show a difference in an argument.
enum class ShownBy : uint8_t { kAny, kSomeShapes, kSomeValues };

// Converters spell the first kind in many ways: an axis from either end, or a stride of 1 as none.
ShownBy AttributeShownBy(std::string_view name) {
  if (IsOneOf(name,
              {"axis", "axes", "perm", "pads", "strides", "dilations", "kernel_shape", "output_padding", "keepdims",
               "noop_with_empty_axes", "allowzero", "num_outputs", "split", "activations", "hidden_size", "scale"}))
    return ShownBy::kAny;
  return IsOneOf(name, {"auto_pad", "output_shape", "starts", "ends", "start", "end"}) ? ShownBy::kSomeShapes
                                                                                       : ShownBy::kSomeValues;
}

ShownBy WeightShownBy(const UnequalWeight& weight) {
  if (!weight.is_argument) return ShownBy::kSomeValues;
  if (weight.reader.starts_with("Reduce") || IsOneOf(weight.reader, {"Squeeze", "Unsqueeze", "CumSum"}))
    return ShownBy::kAny;
  return IsOneOf(weight.reader, {"Reshape", "Expand", "Slice", "Split", "Resize", "Concat", "Gather"})
             ? ShownBy::kSomeShapes
             : ShownBy::kSomeValues;
}

bool HasNormalization(const std::vector<const OnnxNode*>& nodes) {
  return std::ranges::count(nodes, "BatchNormalization", &OnnxNode::type) > 0;
}

// One difference, and the way to undo it.
struct Swap {
  std::string sentence;
  RegionLayout layout;
};

struct Effects {
  std::vector<std::string> unreached;
  bool rewritten = false;  // Some swap spoils the result.
};

class Finder {
 public:
  Finder(const Inspection& inspection, bool shapes_vary, const Settings& settings, OnnxRuntime& runtime,
         WorkerPool& pool)
      : inspection_(inspection),
        graphs_(inspection.graphs()),
        shapes_vary_(shapes_vary),
        rules_{settings.precision, MaskTensors(graphs_.target().graph())},
        runtime_(runtime),
        pool_(pool) {}

  std::vector<std::string> In(const OnnxRegion& region) {
    const OnnxRegion golden = graphs_.GoldenRegionOf(region);
    const NodePairs nodes = PairNodes(graphs_, region, golden);
    std::vector<std::string> sentences = EpsilonDifferences(graphs_, nodes);
    std::vector<Swap> swaps = AttributeSwaps(nodes);
    // Weights with a normalization folded in have nothing to be set against.
    const bool folded = HasNormalization(nodes.target_only) || HasNormalization(nodes.golden_only);
    int64_t table_rows = 0;
    if (!folded) {
      for (const UnequalWeight& weight :
           UnequalWeights(graphs_.target().graph(), region, graphs_.golden().graph(), golden, rules_, pool_)) {
        if (weight.replacement != nullptr && weight.reader == "Gather" && weight.replacement->shape().size() > 1)
          table_rows = weight.replacement->shape()[0];
        if (weight.replacement == nullptr) {
          sentences.push_back(weight.sentence);
        } else if (MayHide(WeightShownBy(weight))) {
          swaps.push_back({weight.sentence, {.replaced = {{weight.name, runtime_.Store(*weight.replacement).bytes}}}});
        }
      }
    }
    const Effects effects = EffectsOf(region, swaps);
    AddMessages(effects.unreached, sentences);
    AddMessages(UntakenDifferences(graphs_, region, golden, nodes, rules_, runtime_, pool_), sentences);
    AddMessages(SliceDifferences(graphs_, region, golden, runtime_), sentences);
    if (!sentences.empty() || IsQuantized(region)) return sentences;
    const double limit = kProbeMargin * Slack(region.outputs[0]) + kProbeFloor;
    std::optional<std::string> sentence = ProbeThresholds(graphs_, region, golden, nodes, limit, runtime_, pool_);
    if (!sentence && effects.rewritten && table_rows > 0)
      sentence = ProbeTable(graphs_, region, golden, table_rows, limit, runtime_, pool_);
    if (!sentence && (folded || effects.rewritten))
      sentence = ProbeLinearLayers(graphs_, region, golden, limit, runtime_, pool_);
    return sentence ? std::vector{*sentence} : sentences;
  }

 private:
  bool MayHide(ShownBy shown_by) const {
    return shown_by == ShownBy::kSomeValues || (shown_by == ShownBy::kSomeShapes && !shapes_vary_);
  }

  bool IsQuantized(const OnnxRegion& region) const {
    const auto replayed = inspection_.replays().find(region.outputs[0]);
    return replayed != inspection_.replays().end() && replayed->second.trial.quantized;
  }

  std::vector<Swap> AttributeSwaps(const NodePairs& nodes) {
    std::vector<Swap> swaps;
    for (const auto& [own, other] : nodes.pairs) {
      if (own->type != other->type) continue;
      for (const UnequalAttribute& unequal : UnequalAttributes(graphs_, *own, *other, rules_, runtime_)) {
        if (!MayHide(AttributeShownBy(unequal.name()))) continue;
        std::vector<OnnxAttribute> attributes = own->attributes;
        std::erase_if(attributes, [&](const OnnxAttribute& attribute) { return attribute.name == unequal.name(); });
        if (unequal.other != nullptr) attributes.push_back(*unequal.other);
        swaps.push_back(
            {AttributeSentence(own->name, unequal.own, unequal.other), {.attributes = {{own, attributes}}}});
      }
    }
    return swaps;
  }

  // How far a swap may move an output, and yet be no more than what the region's own error already holds.
  double Slack(const std::string& output) const {
    const double floor = 4 * Floor(graphs_.target().Numbers(output)->dtype());
    const auto replayed = inspection_.replays().find(output);
    if (replayed == inspection_.replays().end()) return floor;
    const RegionRun& trial = replayed->second.trial;
    return trial.quantized ? floor : floor + 2 * trial.error;
  }

  Effects EffectsOf(const OnnxRegion& region, const std::vector<Swap>& swaps) {
    if (swaps.empty()) return {};
    const Recording& target = graphs_.target();
    StoredValues inputs;
    for (const std::string& input : region.inputs) inputs[input] = target.Stored(input);
    const auto run = [&](const RegionLayout& layout) {
      runtime_.Load(target.model(), region, inputs, layout);
      return runtime_.Run(inputs, region.outputs);
    };
    const StoredValues before = run({});
    Effects effects;
    std::vector<std::string> faint;
    for (const Swap& swap : swaps) {
      StoredValues after;
      bool spoils = RejectionOf([&] { after = run(swap.layout); }).has_value();
      bool moves = false;
      for (const auto& [name, value] : after) {
        const double effect =
            MeasureOutput(name, target.Numbers(name, value), target.Numbers(name, before.at(name)), pool_).error;
        moves = moves || effect != 0;
        spoils = spoils || value.shape != before.at(name).shape || !(effect <= Slack(name));
      }
      effects.rewritten = effects.rewritten || spoils;
      if (!spoils) (moves ? faint : effects.unreached).push_back(swap.sentence);
    }
    // A rewrite that changes one weight much may change another a little.
    if (!effects.rewritten) AddMessages(faint, effects.unreached);
    return effects;
  }

  const Inspection& inspection_;
  const PairedGraphs& graphs_;
  bool shapes_vary_;
  ConstantRules rules_;
  OnnxRuntime& runtime_;
  WorkerPool& pool_;
};

}  // namespace

std::vector<Unreached> FindUnreached(const Inspection& inspection, bool shapes_vary, const Settings& settings,
                                     OnnxRuntime& runtime, WorkerPool& pool) {
  const PairedGraphs& graphs = inspection.graphs();
  const Selection selection(settings, graphs.runs());
  Finder finder(inspection, shapes_vary, settings, runtime, pool);
  const auto is_waived = [&](const std::string& output) {
    const uint32_t op = graphs.runs().pairing.values[graphs.PairIndex(output)].target->op;
    const auto replayed = inspection.replays().find(output);
    const bool shown = replayed != inspection.replays().end() && replayed->second.replay.Failed();
    return selection.Ignored(op) || (shown && selection.ToleranceOf(op) != nullptr);
  };
  std::vector<Unreached> found;
  for (const OnnxNode& node : graphs.target().graph().nodes) {
    const std::vector<std::string> outputs = graphs.PairedOutputs(node);
    if (outputs.empty() || node.constant || std::ranges::any_of(outputs, is_waived)) continue;
    const OnnxRegion region = graphs.RegionOf(outputs);
    for (std::string& sentence : finder.In(region))
      found.push_back({graphs.MainNodes(region).first->name, std::move(sentence)});
  }
  return found;
}

std::vector<std::string> UnreachedGaps(const std::vector<Unreached>& unreached, const Path& target) {
  constexpr size_t kMostGaps = 5;
  std::vector<std::string> nodes;
  std::vector<std::string> gaps;
  for (const auto& [node, sentence] : unreached) {
    if (std::ranges::count(nodes, node) > 0) continue;
    nodes.push_back(node);
    if (nodes.size() > kMostGaps) continue;
    gaps.push_back(
        Format("{}: no input shows what this does at {}: {}; give inputs that reach it with --input-data or "
               "--shape-range, or --ignore that node",
               target.native(), node, sentence));
  }
  if (nodes.size() > kMostGaps) {
    gaps.push_back(Format("{}: also differs from the golden, where no input reached, at {}", target.native(),
                          Listed({nodes.begin() + kMostGaps, nodes.end()})));
  }
  return gaps;
}

}  // namespace opdiff
