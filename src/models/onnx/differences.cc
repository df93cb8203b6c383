#include "models/onnx/differences.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "formats/protobuf.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

constexpr size_t kValueCharacters = 80;

std::vector<const OnnxNode*> WorkingNodes(const OnnxGraph& graph, const OnnxRegion& region) {
  std::vector<const OnnxNode*> nodes;
  for (const auto& [own_graph, node] : WithInnerNodes(graph, region.nodes)) {
    if (!node->is_weight && !OnlyRecodes(node->type)) nodes.push_back(node);
  }
  return nodes;
}

bool SameAttributes(const OnnxNode& own, const OnnxNode& other) {
  return own.type == other.type &&
         std::ranges::equal(own.attributes, other.attributes,
                            [](const auto& a, const auto& b) { return a.name == b.name && a.text == b.text; });
}

// Pairs those of the remaining nodes that are of one family and `fit`.
void PairRemaining(NodePairs& nodes, const std::function<bool(const OnnxNode&, const OnnxNode&)>& fit) {
  std::erase_if(nodes.target_only, [&](const OnnxNode* own) {
    const auto partner = std::ranges::find_if(nodes.golden_only, [&](const OnnxNode* other) {
      return FamilyOf(other->type) == FamilyOf(own->type) && fit(*own, *other);
    });
    if (partner == nodes.golden_only.end()) return false;
    nodes.pairs.emplace_back(own, *partner);
    nodes.golden_only.erase(partner);
    return true;
  });
}

// An attribute that only one side sets may just spell out its default, so it goes to `one_sided`.
void CompareAttributes(const OnnxNode& own, const OnnxNode& other, std::vector<std::string>& differing,
                       std::vector<std::string>& one_sided) {
  const auto sentence = [&](const std::string& name) {
    return AttributeSentence(own.name, own.Find(name), other.Find(name));
  };
  for (const OnnxAttribute& attribute : own.attributes) {
    const OnnxAttribute* theirs = other.Find(attribute.name);
    if (theirs != nullptr && theirs->text != attribute.text) differing.push_back(sentence(attribute.name));
    if (theirs == nullptr && own.type == other.type) one_sided.push_back(sentence(attribute.name));
  }
  for (const OnnxAttribute& attribute : other.attributes) {
    if (own.Find(attribute.name) == nullptr && own.type == other.type) one_sided.push_back(sentence(attribute.name));
  }
}

struct Epsilon {
  std::string node;
  double value = 0;
  bool in_float16 = false;
};

// A fused normalization has as an attribute what others add under a square root.
std::vector<Epsilon> EpsilonsOf(const OnnxGraph& graph, const std::vector<const OnnxNode*>& nodes) {
  std::vector<Epsilon> epsilons;
  for (const OnnxNode* node : nodes) {
    if (const OnnxAttribute* epsilon = node->Find("epsilon"))
      epsilons.push_back({node->name, ParseReal(epsilon->text).value_or(0)});
    const OnnxNode* sum = node->type == "Sqrt" ? graph.Producer(node->inputs[0]) : nullptr;
    if (sum == nullptr || sum->type != "Add") continue;
    for (const std::string& input : sum->inputs) {
      const OnnxWeight* weight = graph.Weight(input);
      if (weight != nullptr && weight->elements() == 1)
        epsilons.push_back(
            {sum->name, ReadNumbers<double>(*OpenWeight(*weight), 0, 1)[0], weight->type.dtype() == DType::kFloat16});
    }
  }
  return epsilons;
}

bool Commutes(std::string_view type) {
  return IsOneOf(type, {"Add", "Mul", "Sum", "Mean", "Min", "Max", "And", "Or", "Xor", "Equal"});
}

bool AppliesMask(std::string_view type) {
  return Contains(type, "Softmax") || Contains(type, "Attention") ||
         IsOneOf(type, {"ReduceMax", "ArgMax", "TopK", "ReduceLogSumExp"});
}

bool CarriesMask(std::string_view type) {
  return OnlyRecodes(type) ||
         IsOneOf(FamilyOf(type),
                 {"Add",      "Sub",     "Mul",     "Div",     "Where",     "Min",      "Max",  "Clip",
                  "CastLike", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand",   "Tile", "Transpose",
                  "Slice",    "Concat",  "Gather",  "Pad",     "Trilu",     "ScatterND"});
}

// Inputs that stand for other tensors than the golden's node reads in their places.
void CompareEdges(const OnnxNode& own, const OnnxNode& other, const NamePairs& partners, const OnnxRegion& golden,
                  std::vector<std::string>& differing) {
  if (own.type != other.type || own.inputs.size() != other.inputs.size()) return;
  for (size_t place = 0; place < own.inputs.size(); ++place) {
    const auto partner = partners.find(own.inputs[place]);
    const std::string& theirs = other.inputs[place];
    if (partner == partners.end() || partner->second == theirs) continue;
    if (Commutes(own.type) ? std::ranges::count(other.inputs, partner->second) > 0
                           : std::ranges::count(golden.inputs, theirs) == 0)
      continue;
    const std::string meaning = partner->second == partner->first ? "" : Format(" (the golden's {})", partner->second);
    differing.push_back(
        Format("input {} of {} is {}{}, against {} in the golden", place, own.name, partner->first, meaning, theirs));
  }
}

// Fusing and quantizing add and remove nodes for good reasons.
bool IsAsExported(const OnnxRegion& region) {
  return std::ranges::all_of(region.nodes, [](const OnnxNode* node) {
    return node->domain.empty() && FamilyOf(node->type) == node->type && !node->type.ends_with("uantizeLinear");
  });
}

void NameLoneNodes(const std::vector<const OnnxNode*>& ours, const std::vector<const OnnxNode*>& theirs,
                   RegionDifferences& differences) {
  if (ours.size() + theirs.size() > 2 || (!ours.empty() && !theirs.empty())) return;
  for (const OnnxNode* node : ours)
    differences.others.push_back(Format("{} ({}) is only in the target", node->name, node->type));
  for (const OnnxNode* node : theirs)
    differences.others.push_back(Format("{} ({}) is only in the golden", node->name, node->type));
  if (ours.size() == 1 && !ours[0]->constant) differences.extra = ours[0];
}

bool SameValue(const OnnxAttribute& own, const OnnxAttribute& other, bool is_mask) {
  if (own.is_array) return SameBytes(own.message, other.message);
  if (own.text == other.text) return true;
  const std::optional<double> ours = ParseReal(own.text);
  const std::optional<double> theirs = ParseReal(other.text);
  // Only the value that fills a tensor is converted with the model's weights.
  return ours && theirs && own.integer == other.integer &&
         SameConstant(*ours, *theirs, own.name == "value" ? DType::kFloat16 : DType::kFloat32, is_mask);
}

// These choose a precision, or matter only in training.
bool IsIdle(std::string_view attribute) {
  return IsOneOf(attribute, {"stash_type", "accuracy_level", "dtype", "momentum", "consumed_inputs"});
}

int64_t OpsetOf(const OnnxModel& model, const OnnxNode& node) {
  const auto found = model.opsets.find(node.domain);
  return found == model.opsets.end() ? 0 : found->second;
}

}  // namespace

std::unordered_set<std::string> MaskTensors(const OnnxGraph& graph) {
  std::vector<const OnnxNode*> top;
  for (const OnnxNode& node : graph.nodes) top.push_back(&node);
  std::unordered_multimap<std::string, const OnnxNode*> carriers;  // The keys are their outputs.
  std::vector<std::string> pending;
  for (const auto& [own_graph, node] : WithInnerNodes(graph, top)) {
    if (AppliesMask(node->type)) pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
    if (!CarriesMask(node->type)) continue;
    for (const std::string& output : node->outputs) carriers.emplace(output, node);
  }
  std::unordered_set<std::string> masks;
  for (size_t next = 0; next < pending.size(); ++next) {
    if (!masks.insert(pending[next]).second) continue;
    for (auto [found, end] = carriers.equal_range(pending[next]); found != end; ++found)
      pending.insert(pending.end(), found->second->inputs.begin(), found->second->inputs.end());
  }
  return masks;
}

NodePairs PairNodes(const PairedGraphs& graphs, const OnnxRegion& target, const OnnxRegion& golden) {
  NodePairs nodes{.target_only = WorkingNodes(graphs.target().graph(), target),
                  .golden_only = WorkingNodes(graphs.golden().graph(), golden)};
  using Node = const OnnxNode&;
  PairRemaining(nodes, [](Node own, Node other) { return own.name == other.name && SameAttributes(own, other); });
  PairRemaining(nodes, SameAttributes);
  PairRemaining(nodes, [](Node own, Node other) { return own.name == other.name; });
  PairRemaining(nodes, [](Node, Node) { return true; });
  return nodes;
}

std::string AttributeSentence(const std::string& node, const OnnxAttribute* own, const OnnxAttribute* other) {
  const auto text = [](const OnnxAttribute* attribute) {
    return attribute == nullptr ? "not set" : Printable(attribute->text, kValueCharacters);
  };
  return Format("{} of {} is {}, against {} in the golden", (own != nullptr ? own : other)->name, node, text(own),
                text(other));
}

std::vector<std::string> EpsilonDifferences(const PairedGraphs& graphs, const NodePairs& nodes) {
  const std::vector<Epsilon> theirs = EpsilonsOf(graphs.golden().graph(), nodes.golden_only);
  std::vector<std::string> sentences;
  for (const Epsilon& own : EpsilonsOf(graphs.target().graph(), nodes.target_only)) {
    const auto agrees = [&](const Epsilon& other) {
      return std::abs(own.value - other.value) <= 0.01 * std::abs(other.value) ||
             ((own.in_float16 || other.in_float16) && SameConstant(own.value, other.value, DType::kFloat16));
    };
    if (theirs.empty() || std::ranges::any_of(theirs, agrees)) continue;
    sentences.push_back(Format("epsilon of {} is {:.6g}, against {:.6g} in the golden's {}", own.node, own.value,
                               theirs[0].value, theirs[0].node));
  }
  return sentences;
}

RegionDifferences CompareRegions(const PairedGraphs& graphs, const OnnxRegion& region, WorkerPool& pool) {
  const OnnxGraph& golden_graph = graphs.golden().graph();
  const OnnxRegion golden = graphs.GoldenRegionOf(region);
  const NodePairs nodes = PairNodes(graphs, region, golden);
  const std::vector<const OnnxNode*>& unpaired = nodes.target_only;
  const std::vector<const OnnxNode*>& others = nodes.golden_only;
  RegionDifferences differences;
  std::vector<std::string> one_sided;
  std::vector<std::string> edges;
  for (const auto& [node, partner] : nodes.pairs) {
    CompareAttributes(*node, *partner, differences.arguments, one_sided);
    CompareEdges(*node, *partner, graphs.partners(), golden, edges);
  }
  AddMessages(EpsilonDifferences(graphs, nodes), differences.arguments);
  if (unpaired.size() == 1 && others.size() == 1) {
    differences.others.push_back(
        Format("{} is of type {}, against {} in the golden", unpaired[0]->name, unpaired[0]->type, others[0]->type));
  }
  const auto folded = std::ranges::find(others, "BatchNormalization", &OnnxNode::type);
  if (folded == others.end()) {
    CompareWeights(graphs.target().graph(), region, golden_graph, golden, pool, differences);
  } else if (differences.arguments.empty()) {
    differences.others.push_back(
        Format("its weights have {} folded in, so they could not be set against the golden's", (*folded)->name));
  }
  if (!differences.weights.empty() || !differences.arguments.empty()) return differences;
  // Healthy conversions have these too, so they are said only for want of a better cause.
  differences.arguments = std::move(one_sided);
  if (differences.others.empty()) differences.others = std::move(edges);
  if (differences.others.empty() && IsAsExported(region) && IsAsExported(golden))
    NameLoneNodes(unpaired, others, differences);
  return differences;
}

std::vector<UnequalAttribute> UnequalAttributes(const PairedGraphs& graphs, const OnnxNode& own, const OnnxNode& other,
                                                const ConstantRules& rules, OnnxRuntime& runtime) {
  const OnnxModel& target = graphs.target().model();
  const OnnxModel& golden = graphs.golden().model();
  std::set<std::string> names;
  for (const OnnxNode* node : {&own, &other}) {
    for (const OnnxAttribute& attribute : node->attributes) {
      if (attribute.graphs.empty() && !IsIdle(attribute.name)) names.insert(attribute.name);
    }
  }
  std::vector<UnequalAttribute> unequal;
  for (const std::string& name : names) {
    UnequalAttribute pair{own.Find(name), other.Find(name)};
    if (pair.own == nullptr) pair.own = runtime.DefaultOf(target, own, name);
    if (pair.other == nullptr) pair.other = runtime.DefaultOf(golden, other, name);
    const bool is_mask = name == "mask_filter_value" || (!own.outputs.empty() && rules.masks.contains(own.outputs[0]));
    const bool both = pair.own != nullptr && pair.other != nullptr;
    // Another version of the operator may not know the attribute at all.
    if (both ? !SameValue(*pair.own, *pair.other, is_mask) : OpsetOf(target, own) == OpsetOf(golden, other))
      unequal.push_back(pair);
  }
  return unequal;
}

}  // namespace opdiff
