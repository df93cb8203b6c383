// Compares what a sample did not exercise: a branch that did not run, and the bound of a Slice that cut nothing.

#include <algorithm>
#include <deque>

#include "base/format.h"
#include "base/text.h"
#include "models/onnx/differences.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

// A tensor that depends on no input was not recorded, and is computed now.
TensorPtr NumbersOf(const Recording& recording, const std::string& tensor, OnnxRuntime& runtime) {
  if (const OnnxWeight* weight = recording.graph().Weight(tensor)) return OpenWeight(*weight);
  if (recording.values().contains(tensor)) return recording.Numbers(tensor);
  runtime.Load(recording.model(), CutRegion(recording.graph(), {tensor}, [](const std::string&) { return false; }), {});
  return runtime.Run({}, {tensor}).at(tensor).Open();
}

// A tensor, and the graph that gives it.
struct Place {
  const OnnxGraph* graph = nullptr;
  std::string name;

  auto operator<=>(const Place&) const = default;
  const OnnxNode* Producer() const { return graph->Producer(name); }
  ptrdiff_t InputIndex() const {
    return std::ranges::find(graph->inputs, name, &OnnxPort::name) - graph->inputs.begin();
  }
};

bool HandsOn(const OnnxNode& node) {
  const std::optional<DType> to = OnnxType{static_cast<int32_t>(node.Integer("to", 0))}.dtype();
  return node.type == "Identity" || (node.type == "Cast" && to && IsFloat(*to) && SizeOf(*to) > 1);
}

// The graphs of one side's region, each within another.
class Scopes {
 public:
  Scopes(const Recording& recording, const OnnxRegion& region) : recording_(recording) {
    for (const auto& [graph, node] : WithInnerNodes(recording.graph(), region.nodes)) {
      homes_[node] = graph;
      for (const OnnxAttribute& attribute : node->attributes) {
        for (const OnnxGraph& body : attribute.graphs) outer_[&body] = graph;
      }
    }
  }

  bool IsTop(const OnnxGraph* graph) const { return graph == &recording_.graph(); }

  // Where the values come from that `graph` knows by this name.
  Place Origin(const OnnxGraph* graph, const std::string& name) const {
    Place place{graph, name};
    while (true) {
      const OnnxNode* producer = place.Producer();
      if (producer != nullptr && HandsOn(*producer)) {
        place.name = producer->inputs[0];
      } else if (producer != nullptr || place.graph->Weight(place.name) != nullptr ||
                 place.InputIndex() < std::ssize(place.graph->inputs) || !outer_.contains(place.graph)) {
        return place;
      } else {
        place.graph = outer_.at(place.graph);
      }
    }
  }

  // Only the top graph's tensors are recorded, so nothing is known of a body within a body.
  bool Ran(const OnnxNode& node, const OnnxAttribute& body, OnnxRuntime& runtime) const {
    if (!IsTop(homes_.at(&node))) return false;
    if (node.type == "If") return (Number(node.inputs[0], runtime) != 0) == (body.name == "then_branch");
    if (node.type != "Loop") return true;
    return std::all_of(node.inputs.begin(), node.inputs.begin() + 2,
                       [&](const std::string& input) { return input.empty() || Number(input, runtime) > 0; });
  }

  // Whether the values of the model's inputs, and not only their shapes, may decide the node's first input.
  bool ChoosesByValues(const OnnxNode& node) const {
    std::set<Place> seen;
    for (std::vector<Place> pending = {Origin(homes_.at(&node), node.inputs[0])}; !pending.empty();) {
      const Place place = pending.back();
      pending.pop_back();
      const OnnxNode* producer = place.Producer();
      if (!seen.insert(place).second || place.graph->Weight(place.name) != nullptr) continue;
      if (producer == nullptr) return true;
      if (producer->type == "Shape" || producer->type == "Size") continue;
      for (const std::string& read : producer->Reads()) pending.push_back(Origin(place.graph, read));
    }
    return false;
  }

 private:
  double Number(const std::string& tensor, OnnxRuntime& runtime) const {
    const TensorPtr numbers = NumbersOf(recording_, tensor, runtime);
    return numbers->elements() == 0 ? 0 : ReadNumbers<double>(*numbers, 0, 1)[0];
  }

  const Recording& recording_;
  std::map<const OnnxNode*, const OnnxGraph*> homes_;
  std::map<const OnnxGraph*, const OnnxGraph*> outer_;
};

// Walks back from the outputs of two bodies, in step, so that neither names nor the order of nodes matter.
class BodyWalk {
 public:
  BodyWalk(const PairedGraphs& graphs, const Scopes& ours, const Scopes& theirs, OnnxRuntime& runtime,
           const ConstantRules& rules, WorkerPool& pool)
      : graphs_(graphs), ours_(ours), theirs_(theirs), runtime_(runtime), rules_(rules), pool_(pool) {}

  std::optional<std::string> FirstDifference(const OnnxGraph& own, const OnnxGraph& other) && {
    std::optional<std::string> difference = Enter(own, other);
    for (; !difference && !pending_.empty(); pending_.pop_front())
      difference = Compare(pending_.front().first, pending_.front().second);
    return difference;
  }

 private:
  void Add(const Place& own, const Place& other) {
    const std::pair pair(ours_.Origin(own.graph, own.name), theirs_.Origin(other.graph, other.name));
    if (seen_.insert(pair).second) pending_.push_back(pair);
  }

  std::optional<std::string> Enter(const OnnxGraph& own, const OnnxGraph& other) {
    if (own.inputs.size() != other.inputs.size() || own.outputs.size() != other.outputs.size())
      return "it has other inputs or outputs than in the golden";
    for (size_t i = 0; i < own.outputs.size(); ++i) Add({&own, own.outputs[i].name}, {&other, other.outputs[i].name});
    return std::nullopt;
  }

  bool ArePartners(const Place& own, const Place& other) const {
    const auto partner = graphs_.partners().find(own.name);
    return ours_.IsTop(own.graph) && partner != graphs_.partners().end() &&
           theirs_.Origin(&graphs_.golden().graph(), partner->second) == other;
  }

  std::optional<std::string> Compare(const Place& own, const Place& other) {
    const OnnxWeight* weight = own.graph->Weight(own.name);
    const OnnxWeight* other_weight = other.graph->Weight(other.name);
    if (weight != nullptr && other_weight != nullptr) return WeightDifference(*weight, *other_weight, rules_, pool_);
    if (ArePartners(own, other)) return std::nullopt;
    const OnnxNode* node = own.Producer();
    const OnnxNode* other_node = other.Producer();
    if (node != nullptr && other_node != nullptr && node->type == other_node->type &&
        std::ranges::find(node->outputs, own.name) - node->outputs.begin() ==
            std::ranges::find(other_node->outputs, other.name) - other_node->outputs.begin())
      return CompareNodes(own, other);
    const auto is_body_input = [](const Place& place, const Scopes& scopes) {
      return !scopes.IsTop(place.graph) && place.InputIndex() < std::ssize(place.graph->inputs);
    };
    if (is_body_input(own, ours_) && is_body_input(other, theirs_) && own.InputIndex() == other.InputIndex())
      return std::nullopt;
    const auto describe = [](const Place& place) {
      const OnnxNode* producer = place.Producer();
      return producer == nullptr || producer->is_weight ? place.name
                                                        : Format("{} ({})", producer->name, producer->type);
    };
    return Format("{} stands where the golden has {}", describe(own), describe(other));
  }

  std::optional<std::string> CompareNodes(const Place& own, const Place& other) {
    const OnnxNode& node = *own.Producer();
    const OnnxNode& other_node = *other.Producer();
    const auto unequal = UnequalAttributes(graphs_, node, other_node, rules_, runtime_);
    if (!unequal.empty()) return AttributeSentence(node.name, unequal[0].own, unequal[0].other);
    for (size_t i = 0; i < std::max(node.inputs.size(), other_node.inputs.size()); ++i) {
      const auto has = [&](const OnnxNode& reader) { return i < reader.inputs.size() && !reader.inputs[i].empty(); };
      if (has(node) != has(other_node))
        return Format("input {} of {} is only in the {}", i, node.name, has(node) ? "target" : "golden");
      if (has(node)) Add({own.graph, node.inputs[i]}, {other.graph, other_node.inputs[i]});
    }
    for (const OnnxAttribute& attribute : node.attributes) {
      const OnnxAttribute* body = other_node.Find(attribute.name);
      if (attribute.graphs.empty() || body == nullptr || body->graphs.empty()) continue;
      if (auto difference = Enter(attribute.graphs[0], body->graphs[0])) return difference;
    }
    return std::nullopt;
  }

  const PairedGraphs& graphs_;
  const Scopes& ours_;
  const Scopes& theirs_;
  OnnxRuntime& runtime_;
  const ConstantRules& rules_;
  WorkerPool& pool_;
  std::set<std::pair<Place, Place>> seen_;
  std::deque<std::pair<Place, Place>> pending_;
};

// Returns the sizes that the free axes of the model's inputs have on this sample.
std::set<int64_t> FreeSizes(const Recording& recording) {
  std::set<int64_t> sizes;
  for (const OnnxPort& input : recording.graph().inputs) {
    const auto stored = recording.values().find(input.name);
    for (size_t axis = 0; stored != recording.values().end() && axis < stored->second.shape.size(); ++axis) {
      if (!input.axes || (axis < input.axes->size() && (*input.axes)[axis].size < 0))
        sizes.insert(stored->second.shape[axis]);
    }
  }
  return sizes;
}

// Returns an argument of a Slice, which was an attribute before opset 10. It is empty unless it is constant.
std::vector<double> SliceArgument(const Recording& recording, const OnnxNode& slice, std::string_view attribute,
                                  size_t input, OnnxRuntime& runtime) {
  std::vector<double> numbers;
  if (const OnnxAttribute* list = slice.Find(attribute); list != nullptr && list->text.starts_with('[')) {
    for (const std::string_view item : ListItems(std::string_view(list->text).substr(1, list->text.size() - 2), ','))
      numbers.push_back(ParseReal(item).value_or(0));
  }
  const OnnxGraph& graph = recording.graph();
  if (input >= slice.inputs.size() || !graph.IsConstant(slice.inputs[input])) return numbers;
  // Exporters wrap each bound in an Unsqueeze, which is not worth a run.
  const OnnxNode* producer = graph.Producer(slice.inputs[input]);
  const bool wrapped = producer != nullptr && producer->type == "Unsqueeze";
  const TensorPtr tensor = NumbersOf(recording, wrapped ? producer->inputs[0] : slice.inputs[input], runtime);
  return ReadNumbers<double>(*tensor, 0, tensor->elements());
}

// Returns the constant bounds of a region's slices that cut nothing from this sample, but would from a larger one. Each
// comes with a phrase for what it does. A bound that just covers an axis counts only if that axis may be a free one.
std::map<double, std::string> IdleBounds(const Recording& recording, const OnnxRegion& region,
                                         const std::set<int64_t>& free_sizes, OnnxRuntime& runtime) {
  constexpr double kUnbounded = 1e9;  // Exporters write such a number, or a larger one, for "to the end".
  std::map<double, std::string> bounds;
  for (const OnnxNode* node : region.nodes) {
    if (node->type != "Slice" || node->constant || !recording.values().contains(node->inputs[0])) continue;
    const Shape& shape = recording.Stored(node->inputs[0]).shape;
    const std::vector<double> axes = SliceArgument(recording, *node, "axes", 3, runtime);
    for (const bool is_end : {false, true}) {
      const std::vector<double> places =
          SliceArgument(recording, *node, is_end ? "ends" : "starts", is_end ? 2 : 1, runtime);
      for (size_t i = 0; i < places.size(); ++i) {
        const auto given = static_cast<int64_t>(i < axes.size() ? axes[i] : static_cast<double>(i));
        const auto axis = static_cast<size_t>(given < 0 ? given + std::ssize(shape) : given);
        const double kept = is_end ? places[i] : -places[i];
        if (axis >= shape.size() || kept <= 0 || kept >= kUnbounded) continue;
        if (static_cast<int64_t>(kept) < shape[axis] + (free_sizes.contains(shape[axis]) ? 0 : 1)) continue;
        bounds[places[i]] = Format("{} (Slice) keeps no more than the {} {} along axis {}", node->name,
                                   is_end ? "first" : "last", kept, axis);
      }
    }
  }
  return bounds;
}

}  // namespace

std::vector<std::string> SliceDifferences(const PairedGraphs& graphs, const OnnxRegion& target,
                                          const OnnxRegion& golden, OnnxRuntime& runtime) {
  const std::set<int64_t> free_sizes = FreeSizes(graphs.target());
  if (free_sizes.empty() || FreeSizes(graphs.golden()).empty()) return {};
  const std::map<double, std::string> ours = IdleBounds(graphs.target(), target, free_sizes, runtime);
  const std::map<double, std::string> theirs = IdleBounds(graphs.golden(), golden, free_sizes, runtime);
  std::vector<std::string> sentences;
  for (const auto& [own, other] : {std::pair(&ours, &theirs), std::pair(&theirs, &ours)}) {
    for (const auto& [bound, phrase] : *own) {
      if (!other->contains(bound))
        sentences.push_back(Format("{}, only in the {}", phrase, own == &ours ? "target" : "golden"));
    }
  }
  return sentences;
}

std::vector<std::string> UntakenDifferences(const PairedGraphs& graphs, const OnnxRegion& target,
                                            const OnnxRegion& golden, const NodePairs& nodes,
                                            const ConstantRules& rules, OnnxRuntime& runtime, WorkerPool& pool) {
  const Scopes ours(graphs.target(), target);
  const Scopes theirs(graphs.golden(), golden);
  std::vector<std::string> sentences;
  for (const auto& [own, other] : nodes.pairs) {
    for (const OnnxAttribute& body : own->attributes) {
      const OnnxAttribute* other_body = other->Find(body.name);
      if (body.graphs.empty() || other_body == nullptr || other_body->graphs.empty() || ours.Ran(*own, body, runtime))
        continue;
      const auto difference =
          BodyWalk(graphs, ours, theirs, runtime, rules, pool).FirstDifference(body.graphs[0], other_body->graphs[0]);
      if (difference) sentences.push_back(Format("in the {} of {}, {}", body.name, own->name, *difference));
    }
  }
  // Simplifiers rightly remove an If that constants or fixed shapes decide. Tracing wrongly removes any.
  for (const auto& [scopes, lone] : {std::pair(&ours, &nodes.target_only), std::pair(&theirs, &nodes.golden_only)}) {
    for (const OnnxNode* node : *lone) {
      if (node->type != "If" || !scopes->ChoosesByValues(*node)) continue;
      for (const OnnxAttribute& body : node->attributes) {
        if (!scopes->Ran(*node, body, runtime))
          sentences.push_back(
              Format("the {} of {} is only in the {}", body.name, node->name, scopes == &ours ? "target" : "golden"));
      }
    }
  }
  return sentences;
}

}  // namespace opdiff
