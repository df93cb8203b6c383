#pragma once

#include "models/onnx/differences.h"

namespace opdiff {

// An attribute in which two nodes of one type differ. Either is null if it is not set and has no default.
struct UnequalAttribute {
  const OnnxAttribute* own = nullptr;
  const OnnxAttribute* other = nullptr;

  const std::string& name() const { return (own != nullptr ? own : other)->name; }
};

// Of a node of the target and one of the golden. Branches and bodies are left out.
std::vector<UnequalAttribute> UnequalAttributes(const PairedGraphs& graphs, const OnnxNode& own, const OnnxNode& other,
                                                const ConstantRules& rules, OnnxRuntime& runtime);

}  // namespace opdiff
