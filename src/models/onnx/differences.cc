#include "models/onnx/differences.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/format.h"
#include "base/text.h"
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

// Takes the partner out of `others`.
const OnnxNode* TakePartner(const OnnxNode& node, std::vector<const OnnxNode*>& others) {
  const auto alike = [&](const OnnxNode* other) { return FamilyOf(other->type) == FamilyOf(node.type); };
  auto found =
      std::ranges::find_if(others, [&](const OnnxNode* other) { return other->name == node.name && alike(other); });
  if (found == others.end()) found = std::ranges::find_if(others, alike);
  if (found == others.end()) return nullptr;
  const OnnxNode* partner = *found;
  others.erase(found);
  return partner;
}

// An attribute that only one side sets may just spell out its default, so it goes to `one_sided`.
void CompareAttributes(const OnnxNode& own, const OnnxNode& other, std::vector<std::string>& differing,
                       std::vector<std::string>& one_sided) {
  const auto text = [](const OnnxAttribute* attribute) {
    return attribute == nullptr ? "not set" : Printable(attribute->text, kValueCharacters);
  };
  const auto sentence = [&](const std::string& name) {
    return Format("{} of {} is {}, against {} in the golden", name, own.name, text(own.Find(name)),
                  text(other.Find(name)));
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

// A fused normalization has as an attribute what the golden adds under a square root.
void CompareEpsilon(const OnnxNode& own, const OnnxGraph& golden, const std::vector<const OnnxNode*>& others,
                    std::vector<std::string>& differing) {
  const OnnxAttribute* epsilon = own.Find("epsilon");
  if (epsilon == nullptr) return;
  double ours = 0;
  std::from_chars(epsilon->text.data(), epsilon->text.data() + epsilon->text.size(), ours);
  for (const OnnxNode* root : others) {
    const OnnxNode* sum = root->type == "Sqrt" ? golden.Producer(root->inputs[0]) : nullptr;
    if (sum == nullptr || sum->type != "Add") continue;
    for (const std::string& input : sum->inputs) {
      const OnnxWeight* weight = golden.Weight(input);
      if (weight == nullptr || weight->elements() != 1) continue;
      const double theirs = ReadNumbers<double>(*OpenWeight(*weight), 0, 1)[0];
      if (std::abs(ours - theirs) <= 0.01 * std::abs(theirs)) continue;
      differing.push_back(
          Format("epsilon of {} is {}, against {:.6g} in the golden's {}", own.name, epsilon->text, theirs, sum->name));
    }
  }
}

bool Commutes(std::string_view type) {
  constexpr std::string_view kTypes[] = {"Add", "Mul", "Sum", "Mean", "Min", "Max", "And", "Or", "Xor", "Equal"};
  return std::ranges::find(kTypes, type) != std::end(kTypes);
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

}  // namespace

RegionDifferences CompareRegions(const PairedGraphs& graphs, const OnnxRegion& region, WorkerPool& pool) {
  const OnnxGraph& golden_graph = graphs.golden().graph();
  const OnnxRegion golden = graphs.GoldenRegionOf(region);
  std::vector<const OnnxNode*> others = WorkingNodes(golden_graph, golden);
  std::vector<const OnnxNode*> unpaired;
  RegionDifferences differences;
  std::vector<std::string> one_sided;
  std::vector<std::string> edges;
  for (const OnnxNode* node : WorkingNodes(graphs.target().graph(), region)) {
    const OnnxNode* partner = TakePartner(*node, others);
    if (partner == nullptr) {
      unpaired.push_back(node);
      continue;
    }
    CompareAttributes(*node, *partner, differences.arguments, one_sided);
    CompareEdges(*node, *partner, graphs.partners(), golden, edges);
  }
  for (const OnnxNode* node : unpaired) CompareEpsilon(*node, golden_graph, others, differences.arguments);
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

}  // namespace opdiff
