#include "formats/onnx/region.h"

#include <algorithm>
#include <array>
#include <set>
#include <unordered_set>

#include "base/format.h"
#include "formats/protobuf.h"

namespace opdiff {
namespace {

// The runtime reads shapes and axes while it loads a model, and only from the model itself.
constexpr uint64_t kInlineBytes = 4096;

WireMessage PortMessage(const std::string& name, const OnnxPort& port) {
  WireMessage tensor;
  tensor.Integer(1, port.type.number);
  if (port.axes) {
    WireMessage shape;
    for (const OnnxPort::Axis& axis : *port.axes) shape.Message(1, WireMessage().Integer(1, axis.size));
    tensor.Message(2, shape);
  }
  return WireMessage().Text(1, name).Message(2, WireMessage().Message(1, tensor));
}

Path RealPath(const ByteSource& source) {
  std::error_code failure;
  Path path = std::filesystem::canonical(source.name(), failure);
  if (failure) Fail("{}: {}; do not move it while it is compared", source.name(), failure.message());
  return path;
}

bool IsReferred(const OnnxWeight& weight, const RegionLayout& layout) {
  return !layout.self_contained && !weight.sparse && weight.data && weight.data->size_bytes > kInlineBytes &&
         !layout.replaced.contains(weight.name);
}

// The files of the weights that a model refers to. The runtime follows no link out of its folder, so the folder is one
// above the files as they really lie.
class WeightFiles {
 public:
  explicit WeightFiles(std::span<const PlacedRegion> regions) {
    for (const PlacedRegion& placed : regions) {
      for (const OnnxWeight* weight : placed.region->weights) Note(*weight, placed.layout);
      for (const OnnxNode* node : placed.region->nodes) NoteInner(*node, placed.layout);
    }
  }

  const Path& folder() const { return folder_; }

  void AddReference(const ByteRange& data, WireMessage& tensor) const {
    const auto add = [&](std::string_view key, const std::string& value) {
      tensor.Message(13, WireMessage().Text(1, key).Text(2, value));
    };
    add("location", real_paths_.at(data.source.get()).lexically_relative(folder_).native());
    add("offset", std::to_string(data.offset_bytes));
    add("length", std::to_string(data.size_bytes));
    tensor.Integer(14, 1);
  }

 private:
  void Note(const OnnxWeight& weight, const RegionLayout& layout) {
    if (!IsReferred(weight, layout) || real_paths_.contains(weight.data->source.get())) return;
    const Path& file = real_paths_[weight.data->source.get()] = RealPath(*weight.data->source);
    if (folder_.empty()) folder_ = file.parent_path();
    while (*file.lexically_relative(folder_).begin() == "..") folder_ = folder_.parent_path();
  }

  void NoteInner(const OnnxNode& node, const RegionLayout& layout) {
    for (const OnnxAttribute& attribute : node.attributes) {
      for (const OnnxGraph& graph : attribute.graphs) {
        for (const OnnxWeight& weight : graph.weights) Note(weight, layout);
        for (const OnnxNode& inner : graph.nodes) NoteInner(inner, layout);
      }
    }
  }

  std::map<const ByteSource*, Path> real_paths_;
  Path folder_;
};

class RegionWriter {
 public:
  RegionWriter(const PlacedRegion& placed, const WeightFiles& files)
      : region_(*placed.region), layout_(placed.layout), prefix_(placed.prefix), files_(files) {}

  void AddTo(WireMessage& graph) const {
    for (const OnnxNode* node : region_.nodes) AddNode(*node, graph);
    for (const OnnxWeight* weight : region_.weights) AddWeight(*weight, graph);
    for (const std::string& input : region_.inputs)
      graph.Message(11, PortMessage(Named(input), layout_.ports.at(input)));
    for (const std::string& output : region_.outputs) {
      const auto port = layout_.ports.find(output);
      graph.Message(12, port == layout_.ports.end() ? WireMessage().Text(1, Named(output))
                                                    : PortMessage(Named(output), port->second));
    }
  }

 private:
  // An empty name stands for an absent input or output.
  std::string Named(const std::string& name) const { return name.empty() ? name : prefix_ + name; }

  void AddNode(const OnnxNode& node, WireMessage& graph) const {
    WireMessage message;
    for (const std::string& input : node.inputs) message.Text(1, Named(input));
    for (const std::string& output : node.outputs) message.Text(2, Named(output));
    message.Text(3, Named(node.name));
    for (const ByteRange& field : node.other_fields) message.Fields(field);
    const auto replaced = layout_.attributes.find(&node);
    for (const OnnxAttribute& attribute : replaced == layout_.attributes.end() ? node.attributes : replaced->second) {
      constexpr int kGraphType = 5;
      if (attribute.graphs.empty()) {
        message.Bytes(5, attribute.message);
      } else {
        message.Message(
            5, WireMessage().Text(1, attribute.name).Integer(20, kGraphType).Message(6, Subgraph(attribute.graphs[0])));
      }
    }
    graph.Message(1, message);
  }

  void AddWeight(const OnnxWeight& weight, WireMessage& graph) const {
    if (weight.sparse) {
      graph.Bytes(15, *weight.sparse);
      return;
    }
    const auto replaced = layout_.replaced.find(weight.name);
    const std::optional<ByteRange> data = replaced == layout_.replaced.end() ? weight.data : replaced->second;
    WireMessage message;
    if (!data) {
      message.Fields(weight.message);
    } else {
      for (const int64_t size : weight.shape) message.Integer(1, size);
      message.Integer(2, weight.type.number);
      IsReferred(weight, layout_) ? files_.AddReference(*data, message) : void(message.Bytes(9, *data));
    }
    graph.Message(5, message.Text(8, Named(weight.name)));
  }

  WireMessage Subgraph(const OnnxGraph& graph) const {
    WireMessage message;
    for (const OnnxNode& node : graph.nodes) {
      if (!node.is_weight) AddNode(node, message);
    }
    for (const OnnxWeight& weight : graph.weights) AddWeight(weight, message);
    for (const ByteRange& field : graph.other_fields) message.Fields(field);
    return message;
  }

  const OnnxRegion& region_;
  const RegionLayout& layout_;
  const std::string& prefix_;
  const WeightFiles& files_;
};

}  // namespace

OnnxRegion CutRegion(const OnnxGraph& graph, std::vector<std::string> outputs,
                     const std::function<bool(const std::string&)>& given) {
  OnnxRegion region{.outputs = std::move(outputs)};
  std::set<const OnnxNode*> nodes;
  std::vector<std::string> needed = region.outputs;
  std::unordered_set<std::string> seen(needed.begin(), needed.end());
  for (size_t next = 0; next < needed.size(); ++next) {
    const std::string tensor = needed[next];
    const OnnxNode* producer = graph.Producer(tensor);
    if (const OnnxWeight* weight = graph.Weight(tensor)) {
      region.weights.push_back(weight);
    } else if (producer == nullptr || (next >= region.outputs.size() && given(tensor))) {
      region.inputs.push_back(tensor);
    } else if (nodes.insert(producer).second) {
      for (std::string& read : producer->Reads()) {
        if (seen.insert(read).second) needed.push_back(std::move(read));
      }
    }
  }
  // A node that is needed for one of its outputs makes the others too.
  std::erase_if(region.inputs, [&](const std::string& input) { return nodes.contains(graph.Producer(input)); });
  region.nodes.assign(nodes.begin(), nodes.end());
  return region;
}

Path WriteRegion(const OnnxModel& model, const OnnxRegion& region, const RegionLayout& layout, const Path& path) {
  return WriteRegions(model, std::array{PlacedRegion{&region, layout}}, path);
}

bool TakesPrefix(const OnnxRegion& region) {
  const auto holds_graph = [](const OnnxNode* node) {
    return std::ranges::any_of(node->attributes, [](const OnnxAttribute& each) { return !each.graphs.empty(); });
  };
  return std::ranges::none_of(region.nodes, holds_graph) &&
         std::ranges::none_of(region.weights, [](const OnnxWeight* weight) { return weight->sparse.has_value(); });
}

Path WriteRegions(const OnnxModel& model, std::span<const PlacedRegion> regions, const Path& path) {
  const WeightFiles files(regions);
  WireMessage graph;
  graph.Text(2, "region");
  for (const PlacedRegion& placed : regions) RegionWriter(placed, files).AddTo(graph);
  WireMessage message;
  // Before version 4, every weight had to be an input as well.
  message.Integer(1, std::max<int64_t>(model.ir_version, 4)).Text(2, "opdiff").Message(7, graph);
  for (const ByteRange& field : model.definitions) message.Fields(field);
  if (message.size_bytes() > INT32_MAX) {
    Fail("{}: the part that makes {} holds over 2 GB, which is too much for one ONNX file", model.path.native(),
         regions.front().region->outputs.front());
  }
  message.Save(path);
  return files.folder();
}

void WriteWithOutputs(const OnnxModel& model, const std::vector<std::string>& tensors, const Path& path) {
  std::unordered_set<std::string> present = {""};
  for (const OnnxPort& output : model.graph.outputs) present.insert(output.name);
  WireMessage graph;
  for (const std::string& tensor : tensors) {
    if (present.insert(tensor).second) graph.Message(12, WireMessage().Text(1, tensor));
  }
  // Protobuf merges a second graph into the first.
  WireMessage().Fields(model.bytes).Message(7, graph).Save(path);
}

}  // namespace opdiff
