#pragma once

#include "formats/onnx/model.h"

namespace opdiff {

// Names the nodes of a graph that was just read, sorts them, and fills in all that follows from its edges. Returns the
// tensors that it reads but does not have. Throws Error, naming `file`, for a cycle or a tensor that is made twice.
std::vector<std::string> ConnectGraph(OnnxGraph& graph, const std::string& file);

// Removes the nodes that no output depends on, from a connected graph and from its branches and bodies.
void DropUnusedNodes(OnnxGraph& graph);

}  // namespace opdiff
