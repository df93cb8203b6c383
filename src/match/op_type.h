#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "run/run.h"

namespace opdiff {

// One spelling for what an operator computes. Tensor.__iadd__, Torch.add and Mint.add_ are all "add"; the class
// LayerNorm and the call layer_norm are both "layernorm".
std::string PlainType(std::string_view type);

// The same, computed once for each type. The types must outlive it.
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

// For each operator, the forward record of the same call: itself, or kNoIndex if it was not dumped.
std::vector<uint32_t> ForwardRecords(const Run& run);

}  // namespace opdiff
