#include "formats/onnx/edges.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/fail.h"
#include "base/graph_order.h"

namespace opdiff {
namespace {

// A nameless node gets the name that atc gives it, since the operators of an .om pair with nodes by name.
void NameNodes(std::vector<OnnxNode>& nodes) {
  std::unordered_set<std::string> taken;
  std::vector<size_t> nameless;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i].name.empty() || !taken.insert(nodes[i].name).second) nameless.push_back(i);
  }
  size_t count = 0;
  for (const size_t i : nameless) {
    const std::string stem =
        nodes[i].name.empty() ? Format("{}_{}", nodes[i].type, count++) : Format("{}_{}", nodes[i].name, i);
    nodes[i].name = stem;
    for (int suffix = 999; !taken.insert(nodes[i].name).second; ++suffix) nodes[i].name = Format("{}_{}", stem, suffix);
  }
}

void IndexProducers(OnnxGraph& graph, const std::string& file) {
  graph.producers.clear();
  for (uint32_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& output : graph.nodes[i].outputs) {
      if (output.empty() || graph.producers.try_emplace(output, i).second) continue;
      Fail("{}: both {} and {} make the tensor {}; export the model again", file, graph.Producer(output)->name,
           graph.nodes[i].name, output);
    }
  }
}

void SortNodes(OnnxGraph& graph, const std::string& file) {
  std::vector<std::vector<uint32_t>> readers(graph.nodes.size());
  for (uint32_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& tensor : graph.nodes[i].Reads()) {
      const auto producer = graph.producers.find(tensor);
      if (producer != graph.producers.end()) readers[producer->second].push_back(i);
    }
  }
  const GraphOrder order = ProducersFirst(readers);
  if (order.loop) {
    Fail("{}: its graph has a cycle, at or before the node {}; export the model again", file,
         graph.nodes[*order.loop].name);
  }
  std::vector<OnnxNode> sorted;
  sorted.reserve(order.nodes.size());
  for (const uint32_t node : order.nodes) sorted.push_back(std::move(graph.nodes[node]));
  graph.nodes = std::move(sorted);
}

}  // namespace

std::vector<std::string> ConnectGraph(OnnxGraph& graph, const std::string& file) {
  for (uint32_t i = 0; i < graph.weights.size(); ++i) graph.weight_places[graph.weights[i].name] = i;
  std::erase_if(graph.inputs, [&](const OnnxPort& input) { return graph.Weight(input.name) != nullptr; });
  NameNodes(graph.nodes);
  IndexProducers(graph, file);
  SortNodes(graph, file);
  IndexProducers(graph, file);

  std::set<std::string> outside;
  const auto note = [&](const std::string& tensor) {
    if (graph.Producer(tensor) == nullptr && graph.Weight(tensor) == nullptr) outside.insert(tensor);
  };
  for (OnnxNode& node : graph.nodes) {
    const std::vector<std::string> reads = node.Reads();
    std::ranges::for_each(reads, note);
    node.constant = !node.type.starts_with("Random") &&
                    std::ranges::all_of(reads, [&](const std::string& tensor) { return graph.IsConstant(tensor); });
  }
  for (const OnnxPort& output : graph.outputs) note(output.name);
  for (const OnnxPort& input : graph.inputs) outside.erase(input.name);
  return {outside.begin(), outside.end()};
}

void DropUnusedNodes(OnnxGraph& graph) {
  std::unordered_set<std::string> needed;
  for (const OnnxPort& output : graph.outputs) needed.insert(output.name);
  std::vector<OnnxNode> used;
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    OnnxNode& node = graph.nodes[index];
    if (std::ranges::none_of(node.outputs, [&](const std::string& output) { return needed.contains(output); }))
      continue;
    for (std::string& tensor : node.Reads()) needed.insert(std::move(tensor));
    for (OnnxAttribute& attribute : node.attributes) std::ranges::for_each(attribute.graphs, DropUnusedNodes);
    used.push_back(std::move(node));
  }
  std::reverse(used.begin(), used.end());
  graph.nodes = std::move(used);
  IndexProducers(graph, "");
}

}  // namespace opdiff
