// Field numbers are those of onnx.proto. A field that occurs twice is merged, as protobuf does.

#include "formats/onnx/model.h"

#include <protozero/pbf_writer.hpp>

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/format.h"
#include "base/graph_order.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/protobuf.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

// Calls `visit` for what lies at a path of tags.
void Descend(const ByteRange& message, std::initializer_list<uint32_t> tags,
             const std::function<void(const WireField&)>& visit, size_t depth = 0) {
  ForEachField(message, [&](const WireField& field) {
    if (field.tag != tags.begin()[depth]) return;
    depth + 1 == tags.size() ? visit(field) : Descend(field.content, tags, visit, depth + 1);
  });
}

OnnxPort ReadPort(const ByteRange& message) {
  OnnxPort port;
  Descend(message, {1}, [&](const WireField& name) { port.name = name.Text(); });
  Descend(message, {2, 1, 1}, [&](const WireField& type) { port.type.number = static_cast<int32_t>(type.number); });
  Descend(message, {2, 1, 2}, [&](const WireField& shape) {
    port.axes.emplace();
    Descend(shape.content, {1}, [&](const WireField& dimension) {
      if (port.axes->size() == kMaxAxes)
        FailDamaged(*message.source, Format("{} has over {} axes", port.name, kMaxAxes));
      OnnxPort::Axis& axis = port.axes->emplace_back();
      ForEachField(dimension.content, [&](const WireField& field) {
        if (field.tag == 1) axis.size = static_cast<int64_t>(field.number);
        if (field.tag == 2) axis.symbol = field.Text();
      });
    });
  });
  return port;
}

void NoteOpset(const ByteRange& message, OnnxModel& model) {
  std::string domain;
  Descend(message, {1}, [&](const WireField& name) { domain = name.Text(); });
  int64_t& version = model.opsets[domain == "ai.onnx" ? "" : domain];
  Descend(message, {2}, [&](const WireField& field) { version = static_cast<int64_t>(field.number); });
}

void AppendItem(std::string& text, std::string_view item) { text.append(text.empty() ? "" : ", ").append(item); }

void AppendItems(const WireField& field, std::string& text) {
  if (field.tag == 4 || field.tag == 9) AppendItem(text, Format("'{}'", field.Text()));
  if (field.tag == 3 || field.tag == 8) {
    std::vector<int64_t> integers;
    field.AppendIntegers(integers);
    for (const int64_t integer : integers) AppendItem(text, std::to_string(integer));
  } else if (field.tag == 2 || field.tag == 7) {
    const std::string bytes = field.content.source->ReadString(field.content.offset_bytes, field.content.size_bytes);
    for (size_t at = 0; at + sizeof(float) <= bytes.size(); at += sizeof(float))
      AppendItem(text, Format("{}", LoadUnaligned<float>(&bytes[at])));
  }
}

// A Constant may spell its value as a number, or as a list of numbers. This gives the TensorProto of the same value.
std::optional<OnnxWeight> WeightOfNumbers(const OnnxAttribute& attribute) {
  const bool floats = attribute.name.starts_with("value_float");
  if (!floats && !attribute.name.starts_with("value_int")) return std::nullopt;
  std::vector<int64_t> integers;
  std::string float_bytes;
  ForEachField(attribute.message, [&](const WireField& field) {
    if (field.tag == 3 || field.tag == 8) field.AppendIntegers(integers);
    if (field.tag == 2 || field.tag == 7)
      float_bytes += field.content.source->ReadString(field.content.offset_bytes, field.content.size_bytes);
  });
  OnnxWeight weight{.type = *OnnxType::Of(floats ? DType::kFloat32 : DType::kInt64)};
  const size_t count = floats ? float_bytes.size() / sizeof(float) : integers.size();
  if (attribute.name.ends_with('s')) weight.shape = {static_cast<int64_t>(count)};
  if (count != weight.elements()) return std::nullopt;
  std::string bytes;
  protozero::pbf_writer message(bytes);
  for (const int64_t size : weight.shape) message.add_int64(1, size);
  message.add_int32(2, weight.type.number);
  floats ? message.add_bytes(4, float_bytes) : message.add_packed_int64(7, integers.begin(), integers.end());
  weight.message = WholeOf(std::make_shared<MemorySource>(attribute.message.source->name(), std::move(bytes)));
  return weight;
}

class Reader {
 public:
  explicit Reader(const Path& path) : name_(path.native()), files_(path) {}

  void CountFunction(const ByteRange& message) {
    std::string name;
    std::string domain;
    uint64_t nodes = 0;
    ForEachField(message, [&](const WireField& field) {
      if (field.tag == 1) name = field.Text();
      if (field.tag == 7) ++nodes;
      if (field.tag == 10) domain = field.Text();
    });
    function_nodes_[{domain, name}] = nodes;
  }

  void AddToGraph(const ByteRange& message, OnnxGraph& graph, size_t depth) {
    if (depth > kMaxGraphNesting) {
      Fail("{}: its branches and loops nest over {} deep, at byte {}; export it with fewer levels", name_,
           kMaxGraphNesting, message.offset_bytes);
    }
    ForEachField(message, [&](const WireField& field) {
      if (field.tag == 1) return graph.nodes.push_back(ReadNode(field.content, graph, depth));
      if (field.tag == 5) return graph.weights.push_back(ReadOnnxWeight(field.content, files_));
      if (field.tag == 15) {
        return Descend(field.content, {1}, [&](const WireField& values) {
          graph.weights.emplace_back(ReadOnnxWeight(values.content, files_)).sparse = field.content;
        });
      }
      if (field.tag == 11) graph.inputs.push_back(ReadPort(field.content));
      if (field.tag == 12) graph.outputs.push_back(ReadPort(field.content));
      graph.other_fields.push_back(field.whole);
    });
  }

  OnnxAttribute ReadLoneAttribute(const ByteRange& message) {
    OnnxNode node;
    std::optional<OnnxWeight> value;
    return ReadAttribute(message, node, value, 0);
  }

 private:
  OnnxNode ReadNode(const ByteRange& message, OnnxGraph& graph, size_t depth) {
    OnnxNode node;
    std::optional<OnnxWeight> value;
    ForEachField(message, [&](const WireField& field) {
      if (field.tag == 1) node.inputs.push_back(field.Text());
      if (field.tag == 2) node.outputs.push_back(field.Text());
      if (field.tag == 3) node.name = field.Text();
      if (field.tag == 4) node.type = field.Text();
      if (field.tag == 5) node.attributes.push_back(ReadAttribute(field.content, node, value, depth));
      if (field.tag == 7) node.domain = field.Text();
      if (field.tag > 3 && field.tag != 5) node.other_fields.push_back(field.whole);
    });
    std::ranges::stable_sort(node.attributes, {}, &OnnxAttribute::name);
    if (const auto function = function_nodes_.find({node.domain, node.type}); function != function_nodes_.end())
      node.inner_nodes += function->second;
    if (node.type == "Constant" && !value && node.attributes.size() == 1) value = WeightOfNumbers(node.attributes[0]);
    node.is_weight = node.type == "Constant" && value && node.outputs.size() == 1;
    if (node.is_weight) graph.weights.emplace_back(std::move(*value)).name = node.outputs[0];
    return node;
  }

  OnnxAttribute ReadAttribute(const ByteRange& message, OnnxNode& node, std::optional<OnnxWeight>& value,
                              size_t depth) {
    OnnxAttribute attribute{.message = message};
    bool is_list = false;
    ForEachField(message, [&](const WireField& field) {
      if (field.tag == 1) attribute.name = field.Text();
      if (field.tag == 3) attribute.integer = static_cast<int64_t>(field.number);
      if (field.tag == 5) AddTensor(value.emplace(ReadOnnxWeight(field.content, files_)), attribute);
      if (field.tag == 6) AddSubgraph(field.content, attribute.graphs.emplace_back(), node, depth);
      is_list = is_list || (field.tag >= 7 && field.tag <= 9);
      AppendItems(field, attribute.text);
    });
    if (is_list) attribute.text = "[" + attribute.text + "]";
    return attribute;
  }

  void AddSubgraph(const ByteRange& message, OnnxGraph& graph, OnnxNode& owner, size_t depth) {
    AddToGraph(message, graph, depth + 1);
    for (std::string& tensor : ConnectGraph(graph, name_)) owner.captured.push_back(std::move(tensor));
    for (const OnnxNode& node : graph.nodes) owner.inner_nodes += (node.is_weight ? 0 : 1) + node.inner_nodes;
  }

  static void AddTensor(const OnnxWeight& weight, OnnxAttribute& attribute) {
    attribute.is_array = weight.elements() != 1 || !weight.type.dtype();
    AppendItem(attribute.text, attribute.is_array
                                   ? "a tensor of shape " + ShapeText(weight.shape)
                                   : Format("{:.6g}", ReadNumbers<double>(*OpenWeight(weight), 0, 1)[0]));
  }

  std::string name_;
  OnnxDataFiles files_;
  std::map<std::pair<std::string, std::string>, uint64_t> function_nodes_;
};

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

const OnnxAttribute* OnnxNode::Find(std::string_view attribute) const {
  const auto found = std::ranges::find(attributes, attribute, &OnnxAttribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

int64_t OnnxNode::Integer(std::string_view attribute, int64_t otherwise) const {
  const OnnxAttribute* found = Find(attribute);
  return found == nullptr ? otherwise : found->integer;
}

std::vector<std::string> OnnxNode::Reads() const {
  std::vector<std::string> reads = inputs;
  std::erase(reads, "");
  reads.insert(reads.end(), captured.begin(), captured.end());
  return reads;
}

const OnnxNode* OnnxGraph::Producer(const std::string& tensor) const {
  const auto found = producers.find(tensor);
  return found == producers.end() ? nullptr : &nodes[found->second];
}

const OnnxWeight* OnnxGraph::Weight(const std::string& tensor) const {
  const auto found = weight_places.find(tensor);
  return found == weight_places.end() ? nullptr : &weights[found->second];
}

bool OnnxGraph::IsConstant(const std::string& tensor) const {
  const OnnxNode* producer = Producer(tensor);
  return producer != nullptr ? producer->constant : Weight(tensor) != nullptr;
}

std::vector<std::pair<const OnnxGraph*, const OnnxNode*>> WithInnerNodes(const OnnxGraph& graph,
                                                                         const std::vector<const OnnxNode*>& nodes) {
  std::vector<std::pair<const OnnxGraph*, const OnnxNode*>> all;
  all.reserve(nodes.size());
  for (const OnnxNode* node : nodes) all.emplace_back(&graph, node);
  for (size_t next = 0; next < all.size(); ++next) {
    for (const OnnxAttribute& attribute : all[next].second->attributes) {
      for (const OnnxGraph& inner : attribute.graphs) {
        for (const OnnxNode& node : inner.nodes) all.emplace_back(&inner, &node);
      }
    }
  }
  return all;
}

OnnxAttribute ReadOnnxAttribute(const ByteRange& message) {
  return Reader(message.source->name()).ReadLoneAttribute(message);
}

bool LooksLikeOnnx(const Path& path) {
  if (!IsFile(path)) return false;
  const File file(path.native());
  const std::string start = file.FirstBytes(8);
  // The IR version, then another field of a ModelProto. Formats that start with a 64-bit length have zeros instead.
  const bool by_content = start.size() == 8 && start[0] == 0x08 && start[1] > 0 && start[1] < 64 &&
                          Contains("\x12\x1a\x22\x28\x32\x3a\x42\x72", start.substr(2, 1)) &&
                          LoadUnaligned<uint32_t>(&start[4]) != 0;
  // A TensorFlow SavedModel starts in the same way.
  if (path.filename() == "saved_model.pb") return false;
  return by_content || Lowercase(path.extension().native()) == ".onnx";
}

OnnxModel ReadOnnx(const Path& path) {
  OnnxModel model{.path = path, .bytes = WholeOf(std::make_shared<File>(path.native()))};
  if (model.bytes.source->FirstBytes(12) == "version http")
    Fail("{}: is a Git LFS pointer, not the model; run git lfs pull", path.native());
  Reader reader(path);
  ForEachField(model.bytes, [&](const WireField& field) {
    if (field.tag == 1) model.ir_version = static_cast<int64_t>(field.number);
    if (field.tag == 8 || field.tag == 25) model.definitions.push_back(field.whole);
    if (field.tag == 8) NoteOpset(field.content, model);
    if (field.tag == 25) reader.CountFunction(field.content);
    model.has_functions = model.has_functions || field.tag == 25;
  });
  Descend(model.bytes, {7}, [&](const WireField& graph) { reader.AddToGraph(graph.content, model.graph, 0); });
  if (model.graph.outputs.empty())
    Fail("{}: holds no ONNX graph with outputs; copy or export the model again", path.native());
  if (const std::vector<std::string> missing = ConnectGraph(model.graph, path.native()); !missing.empty())
    Fail("{}: uses {}, which no node, weight or input gives; export the model again", path.native(), Listed(missing));
  return model;
}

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
