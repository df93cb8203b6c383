#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "formats/onnx/tensor.h"

namespace opdiff {

struct OnnxGraph;

struct OnnxAttribute {
  std::string name;
  std::string text;  // Its value, as in "1", "[0, 2, 1]" or "'reflect'". Empty for a graph.
  int64_t integer = 0;
  std::vector<OnnxGraph> graphs;  // The branch or body that it is, if it is one.
  ByteRange message;
  bool is_array = false;  // It is a tensor whose elements `text` does not spell out.
};

struct OnnxNode {
  std::string name;  // Unique in its graph. One without a name is <type>_<nameless nodes before it>.
  std::string type;
  std::string domain;
  std::vector<std::string> inputs;  // An absent optional one is empty, as is such an output.
  std::vector<std::string> outputs;
  std::vector<std::string> captured;      // What its branches and bodies read from outside.
  std::vector<OnnxAttribute> attributes;  // They are sorted by name.
  std::vector<ByteRange> other_fields;    // All but its name, inputs, outputs and attributes.
  bool is_weight = false;                 // A Constant, whose value the graph lists among its weights.
  bool constant = false;                  // It depends on no input of the graph.
  uint64_t inner_nodes = 0;               // It counts the nodes in its branches, bodies or called function.

  const OnnxAttribute* Find(std::string_view attribute) const;
  int64_t Integer(std::string_view attribute, int64_t otherwise) const;
  // Its inputs that are present, then what it captures.
  std::vector<std::string> Reads() const;
};

// An input or output of a graph, as it is declared.
struct OnnxPort {
  struct Axis {
    int64_t size = -1;
    std::string symbol;
  };

  std::string name;
  OnnxType type;                          // 0 unless it is declared as a tensor.
  std::optional<std::vector<Axis>> axes;  // Nothing if the rank is not declared.
};

struct OnnxGraph {
  std::vector<OnnxNode> nodes;  // Producers come first; otherwise in the file's order.
  std::vector<OnnxWeight> weights;
  std::vector<OnnxPort> inputs;  // Without those that a weight gives a default.
  std::vector<OnnxPort> outputs;
  std::vector<ByteRange> other_fields;                  // All but its nodes and weights.
  std::unordered_map<std::string, uint32_t> producers;  // It maps a tensor's name to an index in `nodes`.
  std::unordered_map<std::string, uint32_t> weight_places;

  // Null where there is none.
  const OnnxNode* Producer(const std::string& tensor) const;
  const OnnxWeight* Weight(const std::string& tensor) const;
  bool IsConstant(const std::string& tensor) const;
};

// The nodes, then those in their branches and bodies, with the graph that each lies in.
std::vector<std::pair<const OnnxGraph*, const OnnxNode*>> WithInnerNodes(const OnnxGraph& graph,
                                                                         const std::vector<const OnnxNode*>& nodes);

// Holds the graph, and where the weights lie.
struct OnnxModel {
  Path path;
  ByteRange bytes;
  int64_t ir_version = 0;
  std::map<std::string, int64_t> opsets;  // The keys are domains, and the standard one is empty.
  bool has_functions = false;
  OnnxGraph graph;
  std::vector<ByteRange> definitions;  // The fields with its opsets and functions.
};

// One that holds no graph.
OnnxAttribute ReadOnnxAttribute(const ByteRange& message);

// Whether the path is a file that starts as an ONNX model does, or is named as one. It may still be damaged.
bool LooksLikeOnnx(const Path& path);

// Throws Error if the file is damaged, its graph has a cycle or a loose end, or its external data is missing.
OnnxModel ReadOnnx(const Path& path);

// Names the nodes of a graph that was just read, sorts them, and fills in all that follows from its edges. Returns the
// tensors that it reads but does not have. Throws Error, naming `file`, for a cycle or a tensor that is made twice.
std::vector<std::string> ConnectGraph(OnnxGraph& graph, const std::string& file);

// Removes the nodes that no output depends on, from a connected graph and from its branches and bodies.
void DropUnusedNodes(OnnxGraph& graph);

}  // namespace opdiff
