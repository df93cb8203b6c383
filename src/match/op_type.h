#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "run/run.h"

namespace opdiff {

// One spelling for what an operator computes. Tensor.__iadd__, Torch.add and Mint.add_ are all "add"; the class
// LayerNorm and the call layer_norm are both "layernorm".
std::string PlainType(std::string_view type);

// The same for a module, whose class may be called GELUActivation.
std::string PlainClass(std::string_view type);

// PlainType, computed once for each type. The types must outlive it.
class PlainTypes {
 public:
  const std::string& Of(const Operator& op) {
    const auto [found, is_new] = known_.try_emplace(op.type);
    if (is_new) found->second = PlainType(op.type);
    return found->second;
  }

 private:
  std::unordered_map<std::string_view, std::string> known_;
};

// The first tensor of a role, or null.
const Value* FirstTensor(const Operator& op, Role role);

// Whether any operator is known to lie in a module.
bool HasModuleTree(const Run& run);

// The outermost module around the first operator, or that operator. The run must not be empty.
uint32_t RootOf(const Run& run);

// Whether its edges come from a model's graph, and so are all there. Those found from addresses are not.
inline bool KnowsAllEdges(const Run& run) {
  return run.has_edges && !(run.originals.empty() && run.tensor_names.empty());
}

// For each operator, the forward record of the same call: itself, or kNoIndex if it was not dumped.
std::vector<uint32_t> ForwardRecords(const Run& run);

}  // namespace opdiff
