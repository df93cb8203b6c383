// TorchAir saves the graph that it gives to GE, and not the one that runs. The latter follows from the dumps: a fused
// operator's name joins those of its originals, so AddRelu reads what Add reads, and makes what Relu makes. Each output
// in the saved graph names the tensor of the FX graph that it stands for.

#pragma once

#include <map>
#include <unordered_map>

#include "read/ascend/reader.h"

namespace opdiff::ascend {

// An output of an operator, or of an FX node.
using OutputName = std::pair<std::string, int64_t>;

class SourceGraph {
 public:
  // Throws Error.
  explicit SourceGraph(const Path& file);

  // These have its operators, in the order in which they were made, with their edges.
  const Rules& rules() const { return rules_; }
  // Returns the operators whose names make up this one, in the graph's order, or none unless they make up all of it.
  std::vector<uint32_t> OriginalsOf(std::string_view name) const;
  // Returns null if that output is a step within a node, or no node's at all.
  const OutputName* FxTensorOf(const OutputName& output) const;
  // Returns the node for whose result the operator was made, or an empty text.
  std::string FxNodeOf(const RuleOp& op) const;

 private:
  Rules rules_;
  std::unordered_map<std::string, uint32_t> by_spelling_;
  size_t longest_name_ = 0;
  std::map<OutputName, OutputName> fx_tensors_;
};

// Gives a target that has such a graph the rules that lead to the golden, whether that is FX nodes or another build.
// A graph that the user gave goes first. Throws Error if the golden is FX nodes and no graph names them.
// An FX result that the other side lacks becomes a loss.
void LinkTorchAir(DumpSide& target, DumpSide& golden);

}  // namespace opdiff::ascend
