#pragma once

#include <string>
#include <unordered_set>
#include <vector>

#include "models/onnx/paired.h"

namespace opdiff {

// What two regions that should do the same do not share, as sentences with both values.
struct RegionDifferences {
  std::vector<std::string> weights;    // And scales.
  std::vector<std::string> arguments;  // Attributes, and constants such as axes and shapes.
  std::vector<std::string> others;
  const OnnxNode* extra = nullptr;  // A node that only the target has, if that is the one difference.
};

RegionDifferences CompareRegions(const PairedGraphs& graphs, const OnnxRegion& region, WorkerPool& pool);

// The nodes of two regions, with those in their branches and bodies, but without those that only recode.
struct NodePairs {
  std::vector<std::pair<const OnnxNode*, const OnnxNode*>> pairs;  // The target's comes first.
  std::vector<const OnnxNode*> target_only;
  std::vector<const OnnxNode*> golden_only;
};
NodePairs PairNodes(const PairedGraphs& graphs, const OnnxRegion& target, const OnnxRegion& golden);

// An attribute's value is null where it is not set.
std::string AttributeSentence(const std::string& node, const OnnxAttribute* own, const OnnxAttribute* other);

// A sentence for each epsilon that nodes without a partner spell in different ways, and with different values.
std::vector<std::string> EpsilonDifferences(const PairedGraphs& graphs, const NodePairs& nodes);

// What excuses a constant of the target that is not the golden's, beside the rounding of its own type.
struct ConstantRules {
  std::optional<DType> precision;         // The user says that the target computes in this type.
  std::unordered_set<std::string> masks;  // See MaskTensors.
};

// Returns the tensors that reach a softmax, an attention or a maximum with only their places or their scale changed.
// A very negative number in one of them hides an element, and does so whatever its exact size.
std::unordered_set<std::string> MaskTensors(const OnnxGraph& graph);

// A weight with an element that is further from the golden's than rounding takes it.
struct UnequalWeight {
  std::string name;
  std::string reader;  // The family of the node that reads it.
  std::string sentence;
  bool is_argument = false;  // It is a few integers, such as axes or a shape.
  TensorPtr replacement;     // The golden's values in its type and shape. Null for a table that cannot take them.
};

std::vector<UnequalWeight> UnequalWeights(const OnnxGraph& target_graph, const OnnxRegion& target,
                                          const OnnxGraph& golden_graph, const OnnxRegion& golden,
                                          const ConstantRules& rules, WorkerPool& pool);

// Says how two weights differ in their shape or in an element. Nothing if rounding explains all.
std::optional<std::string> WeightDifference(const OnnxWeight& own, const OnnxWeight& other, const ConstantRules& rules,
                                            WorkerPool& pool);

// Whether a constant of a model in this type is the other one, as converters round and clamp it. `scale` is the size
// of the numbers around it.
bool SameConstant(double own, double other, DType narrowest, bool is_mask = false, double scale = 0);

// The weights' part of CompareRegions. Differences that rounding or quantization explains are left out.
void CompareWeights(const OnnxGraph& target_graph, const OnnxRegion& target, const OnnxGraph& golden_graph,
                    const OnnxRegion& golden, WorkerPool& pool, RegionDifferences& differences);

// An attribute in which two nodes of one type differ. Either is null if it is not set and has no default.
struct UnequalAttribute {
  const OnnxAttribute* own = nullptr;
  const OnnxAttribute* other = nullptr;

  const std::string& name() const { return (own != nullptr ? own : other)->name; }
};

// Compares a node of the target with one of the golden. Branches and bodies are left out.
std::vector<UnequalAttribute> UnequalAttributes(const PairedGraphs& graphs, const OnnxNode& own, const OnnxNode& other,
                                                const ConstantRules& rules, OnnxRuntime& runtime);

// A sentence for each branch or body of two regions that is not known to have run, and that is not written alike in
// both. Casts between floats, and the rounding of weights, are no difference.
std::vector<std::string> UntakenDifferences(const PairedGraphs& graphs, const OnnxRegion& target,
                                            const OnnxRegion& golden, const NodePairs& nodes,
                                            const ConstantRules& rules, OnnxRuntime& runtime, WorkerPool& pool);

// Returns a sentence for each bound of a Slice that only one of two regions has, and that this sample is too small to
// reach. x[:8] is an example, on a batch of 2.
std::vector<std::string> SliceDifferences(const PairedGraphs& graphs, const OnnxRegion& target,
                                          const OnnxRegion& golden, OnnxRuntime& runtime);

}  // namespace opdiff
