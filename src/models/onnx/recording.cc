#include "models/onnx/recording.h"

#include <algorithm>
#include <cmath>
#include <set>
#include "base/format.h"
#include "diagnose/difference.h"
#include "formats/onnx/model.h"
#include "formats/onnx/origin.h"
#include "formats/tensors/npy.h"
#include "models/inputs/convert.h"
#include "models/numbers.h"

namespace opdiff {
namespace {

// For the weights of one batch, and again for its results.
constexpr uint64_t kBatchBytes = uint64_t{128} << 20;
constexpr uint64_t kFirstBatchTensors = 16;
constexpr uint64_t kMostBatchTensors = 256;

bool OnlyMoves(const OnnxNode& node) {
  constexpr std::string_view kTypes[] = {"Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Slice"};
  return std::ranges::find(kTypes, node.type) != std::end(kTypes);
}

// The size of the smallest table in which the values of each input are looked up.
std::map<std::string, int64_t> TableRows(const OnnxGraph& graph) {
  std::map<std::string, int64_t> rows;
  const auto note = [&](const std::string& tensor, int64_t count) {
    int64_t& least = rows.try_emplace(tensor, count).first->second;
    least = std::min(least, count);
  };
  const auto look_up = [&](const OnnxNode& node, size_t indices, size_t table, int64_t axis) {
    if (std::max(indices, table) >= node.inputs.size()) return;
    const OnnxNode* decoder = graph.Producer(node.inputs[table]);
    const bool decoded = decoder != nullptr && (decoder->type == "DequantizeLinear" || decoder->type == "Cast");
    const OnnxWeight* weight =
        graph.Weight(decoded && !decoder->inputs.empty() ? decoder->inputs[0] : node.inputs[table]);
    if (weight != nullptr && axis >= 0 && axis < std::ssize(weight->shape))
      note(node.inputs[indices], weight->shape[axis]);
  };
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const OnnxNode* node = &graph.nodes[index];
    if (node->type == "Gather" || node->type == "GatherBlockQuantized") look_up(*node, 1, 0, node->Integer("axis", 0));
    if (node->type.ends_with("EmbedLayerNormalization")) {
      look_up(*node, 0, 2, 0);
      look_up(*node, 1, 4, 0);
    }
    if (OnlyMoves(*node) && !node->inputs.empty() && !node->outputs.empty() && rows.contains(node->outputs[0]))
      note(node->inputs[0], rows[node->outputs[0]]);
    for (const OnnxAttribute& attribute : node->attributes) {
      for (const OnnxGraph& inner : attribute.graphs) {
        for (const auto& [tensor, count] : TableRows(inner)) note(tensor, count);
      }
    }
  }
  return rows;
}

bool SumsMask(const OnnxGraph& graph) {
  return std::ranges::any_of(graph.nodes, [](const OnnxNode& node) {
    return node.type == "GroupQueryAttention" || node.type == "SparseAttention" ||
           std::ranges::any_of(node.attributes, [](const OnnxAttribute& attribute) {
             return std::ranges::any_of(attribute.graphs, SumsMask);
           });
  });
}

uint64_t WeightBytes(const OnnxGraph& graph, const OnnxNode& node) {
  uint64_t bytes = 0;
  for (const std::string& input : node.inputs) {
    // Weights may come by way of a Cast or a DequantizeLinear, which makes them float32.
    const OnnxNode* decoder = graph.IsConstant(input) ? graph.Producer(input) : nullptr;
    const bool decoded = decoder != nullptr && !decoder->inputs.empty();
    const OnnxWeight* weight = graph.Weight(decoded ? decoder->inputs[0] : input);
    if (weight != nullptr) bytes += weight->elements() * (decoded ? 32 : weight->type.bits()) / 8;
  }
  return bytes;
}

// Returns the size of the largest result.
uint64_t RunBatch(const OnnxModel& model, const std::vector<std::string>& tensors, OnnxRuntime& runtime,
                  StoredValues& recorded) {
  // What cannot be fed, such as a sequence, is computed again.
  const OnnxRegion region = CutRegion(model.graph, tensors, [&](const std::string& tensor) {
    const auto found = recorded.find(tensor);
    return found != recorded.end() && found->second.IsTensor() && !found->second.type.packed();
  });
  StoredValues inputs;
  for (const std::string& input : region.inputs) inputs[input] = recorded.at(input);
  runtime.Load(model, region, inputs);
  uint64_t largest = 1;
  for (auto& [name, value] : runtime.Run(inputs, tensors)) {
    largest = std::max(largest, value.bytes.size_bytes);
    recorded[name] = std::move(value);
  }
  return largest;
}

class RunBuilder {
 public:
  explicit RunBuilder(const Recording& recording) : recording_(recording) {
    run_.origin = recording.model().path.native();
    run_.detail = Detail::kElements;
    run_.compiled = run_.lists_all_nodes = true;
  }

  void Add(const OnnxNode& node) {
    std::vector<Value> values;
    for (size_t slot = 0; slot < node.inputs.size() + node.captured.size(); ++slot) {
      const std::string& name =
          slot < node.inputs.size() ? node.inputs[slot] : node.captured[slot - node.inputs.size()];
      const auto made = made_.find(name);
      if (made == made_.end()) continue;
      values.push_back({.signature = made->second.signature, .producer = made->second.id, .role = Role::kInput});
      Name(values.back(), slot, name, nullptr);
    }
    for (size_t slot = 0; slot < node.outputs.size(); ++slot) {
      if (!node.outputs[slot].empty()) values.push_back(Output(slot, node.outputs[slot]));
    }
    const std::string_view name = run_.Keep(node.name);
    run_.Add({.name = name, .stem = name, .type = run_.Keep(node.type)}, values);
    for (const Value& value : values) {
      if (value.role == Role::kOutput) made_[std::string(run_.tensor_names[value.id])] = value;
    }
  }

  void AddAll(bool with_origins) {
    const OnnxGraph& graph = recording_.graph();
    for (const OnnxPort& input : graph.inputs) Add({.name = input.name, .type = "Input", .outputs = {input.name}});
    for (const auto& [name, value] : recording_.values()) {
      if (graph.IsConstant(name)) Add({.name = name, .type = "Constant", .outputs = {name}});
    }
    for (const OnnxNode& node : graph.nodes) {
      if (node.constant) continue;
      Add(node);
      if (with_origins) NoteOrigin(OriginOf(node));
    }
  }

  void AddOutput(const std::string& name, const StoredValue& untouched) {
    const auto made = made_.find(name);
    if (made == made_.end() || !untouched.IsTensor()) return;
    const TensorPtr tensor = recording_.Numbers(name, untouched);
    std::array<Value, 2> values = {
        {{.signature = made->second.signature, .producer = made->second.id},
         {.signature = run_.Intern(ValueKind::kTensor, "tensor", opdiff::Name(tensor->dtype()), untouched.shape),
          .role = Role::kOutput}}};
    Name(values[0], 0, name, nullptr);
    Name(values[1], 0, name, tensor);
    const std::string_view kept = run_.Keep(name);
    run_.Add({.name = kept, .stem = kept, .type = "Output"}, values);
  }

  Run Finish() && {
    run_.originals.resize(run_.ops.size());
    run_.open = [tensors = std::move(tensors_)](const Value& value) { return tensors[value.id]; };
    return std::move(run_);
  }

 private:
  void NoteOrigin(const OnnxOrigin& origin) {
    if (origin.module) run_.homes.emplace(run_.ops.size() - 1, run_.Keep(*origin.module));
    if (origin.file.empty()) return;
    run_.ops.back().call_site = static_cast<uint32_t>(run_.call_sites.size());
    run_.call_sites.push_back({{.file = origin.file, .line = origin.line, .code = origin.code}});
  }

  void Name(Value& value, size_t slot, const std::string& name, TensorPtr tensor) {
    value.slot = run_.Keep(std::to_string(slot));
    run_.tensor_names.push_back(run_.Keep(name));
    if (tensor != nullptr) value.file = run_.tensor_names.back();
    tensors_.push_back(std::move(tensor));
  }

  Value Output(size_t slot, const std::string& name) {
    const StoredValue& stored = recording_.Stored(name);
    const TensorPtr tensor = stored.IsTensor() ? recording_.Numbers(name) : nullptr;
    Value value{.signature = tensor == nullptr ? run_.Intern(ValueKind::kOther, stored.other, "", {})
                                               : run_.Intern(ValueKind::kTensor, "tensor",
                                                             opdiff::Name(tensor->dtype()), stored.shape),
                .role = Role::kOutput};
    // What is packed cannot be fed to a region, so it must not end one that another follows.
    Name(value, slot, name, stored.type.packed() && !IsLast(name) ? nullptr : tensor);
    return value;
  }

  bool IsLast(const std::string& tensor) const {
    const auto reads = [&](const OnnxNode& node) { return std::ranges::count(node.Reads(), tensor) > 0; };
    const OnnxGraph& graph = recording_.graph();
    return std::ranges::count(graph.outputs, tensor, &OnnxPort::name) > 0 && std::ranges::none_of(graph.nodes, reads);
  }

  const Recording& recording_;
  Run run_;
  std::vector<TensorPtr> tensors_;
  std::map<std::string, Value> made_;
};

}  // namespace

ModelInputs InputsOf(const OnnxModel& model) {
  std::map<std::string, int64_t> rows = TableRows(model.graph);
  ModelInputs inputs{.origin = model.path.native(), .sums_mask = SumsMask(model.graph)};
  for (const OnnxPort& port : model.graph.inputs) {
    if (!port.type.dtype() || port.type.packed()) {
      Fail(
          "{}: its input {} is a sequence, a string or of packed numbers, which opdiff cannot feed; export the part of "
          "the model that follows it",
          inputs.origin, port.name);
    }
    InputSpec spec{.name = port.name, .dtype = *port.type.dtype(), .any_rank = !port.axes};
    spec.table_rows = IsExact(spec.dtype) ? rows[port.name] : 0;
    for (const OnnxPort::Axis& axis : port.axes.value_or(std::vector<OnnxPort::Axis>()))
      spec.axes.push_back({.size = axis.size, .symbol = axis.symbol});
    inputs.specs.push_back(std::move(spec));
  }
  return inputs;
}

StoredValues StoreSample(const Sample& sample, OnnxRuntime& runtime) {
  StoredValues values;
  for (const Feed& feed : sample.feeds) values[feed.name] = runtime.Store(*feed.tensor);
  return values;
}

std::optional<OnnxModel> Optimized(const OnnxModel& model, Optimization level, OnnxRuntime& runtime) {
  const Path path = runtime.NewPath(".onnx");
  try {
    runtime.Load(model, level, path);
  } catch (const Rejected&) {
    return std::nullopt;
  }
  try {
    OnnxModel optimized = ReadOnnx(path);
    // Before IR version 4 every weight is an input too, and stays one when the optimizer removes the weight.
    std::erase_if(optimized.graph.inputs, [&](const OnnxPort& input) {
      return std::ranges::count(model.graph.inputs, input.name, &OnnxPort::name) == 0;
    });
    DropUnusedNodes(optimized.graph);
    optimized.path = model.path;  // For messages.
    return optimized;
  } catch (const Error&) {
    return std::nullopt;  // Some versions refer to the original's external data as if it lay beside the copy.
  }
}

StoredValues RecordTensors(const OnnxModel& model, const StoredValues& inputs, OnnxRuntime& runtime) {
  StoredValues recorded = inputs;
  std::vector<std::string> batch;
  uint64_t room = kFirstBatchTensors;
  uint64_t weight_bytes = 0;
  uint64_t largest = 1;
  for (const OnnxNode& node : model.graph.nodes) {
    if (node.constant) continue;
    std::ranges::copy_if(node.outputs, std::back_inserter(batch),
                         [](const std::string& name) { return !name.empty(); });
    weight_bytes += WeightBytes(model.graph, node);
    if (batch.empty() || (batch.size() < room && weight_bytes < kBatchBytes)) continue;
    // Sizes are known only afterwards, so the tensors so far stand for those to come.
    largest = std::max(largest, RunBatch(model, batch, runtime, recorded));
    room = std::clamp<uint64_t>(kBatchBytes / largest, 1, std::min(2 * room, kMostBatchTensors));
    batch.clear();
    weight_bytes = 0;
  }
  for (const OnnxPort& output : model.graph.outputs) {
    if (model.graph.IsConstant(output.name) && std::ranges::find(batch, output.name) == batch.end())
      batch.push_back(output.name);
  }
  if (!batch.empty()) RunBatch(model, batch, runtime, recorded);
  return recorded;
}

std::vector<NodeOutput> RecordNodeOutputs(const OnnxModel& model, const Sample& sample, Optimization level,
                                          OnnxRuntime& runtime, const Path& folder) {
  const std::optional<OnnxModel> optimized =
      level == Optimization::kNone ? std::nullopt : Optimized(model, std::min(level, Optimization::kExtended), runtime);
  const StoredValues recorded = RecordTensors(optimized ? *optimized : model, StoreSample(sample, runtime), runtime);
  std::vector<NodeOutput> outputs;
  for (const OnnxNode& node : model.graph.nodes) {
    for (uint32_t index = 0; index < node.outputs.size(); ++index) {
      const auto found = recorded.find(node.outputs[index]);
      if (found == recorded.end()) continue;
      outputs.push_back({node.name, index, found->first});
      if (!found->second.IsTensor()) continue;
      outputs.back().file = folder / Format("{}.npy", outputs.size() - 1);
      WriteNpy(*found->second.Open(), outputs.back().file);
    }
  }
  return outputs;
}

Recording::Recording(const OnnxModel& model, StoredValues values) : model_(model), values_(std::move(values)) {
  for (const OnnxNode& node : model.graph.nodes) {
    if (node.constant || node.outputs.empty() || node.outputs[0].empty()) continue;
    if (const auto grid = GridOf(model.graph, node, Stored(node.outputs[0]).type, grids_))
      grids_[node.outputs[0]] = *grid;
  }
}

const Grid* Recording::GridOfCodes(const std::string& tensor) const {
  const auto found = grids_.find(tensor);
  return found == grids_.end() ? nullptr : &found->second;
}

const Grid* Recording::GridOfNumbers(const std::string& tensor) const {
  const OnnxNode* producer = graph().Producer(tensor);
  return GridOfCodes(producer != nullptr && producer->type == "DequantizeLinear" ? producer->inputs[0] : tensor);
}

TensorPtr Recording::Numbers(const std::string& tensor, const StoredValue& value) const {
  const Grid* grid = GridOfCodes(tensor);
  if (grid == nullptr) return value.Open();
  return Mapped(value.Open(),
                [zero = grid->zero, step = grid->step](uint64_t, double code) { return (code - zero) * step; });
}

TensorPtr Recording::Encoded(const std::string& tensor, TensorPtr numbers) const {
  const StoredValue& stored = Stored(tensor);
  const DType dtype = *stored.type.dtype();
  if (const Grid* grid = GridOfCodes(tensor)) {
    numbers = Mapped(numbers, [grid = *grid](uint64_t, double number) {
      return std::clamp(std::nearbyint(number / grid.step) + grid.zero, grid.lowest_code, grid.highest_code);
    });
  } else if (dtype == DType::kFloat16 && numbers->dtype() != dtype) {
    // A mask stays finite, since softmax makes NaN of a row that is all -inf.
    numbers = Mapped(numbers, [](uint64_t, double number) {
      return std::isfinite(number) && number <= kDeepMask ? -kLargestFloat16 : number;
    });
  }
  return Converted(numbers, dtype, stored.shape);
}

Run Recording::ToRun() const {
  RunBuilder builder(*this);
  builder.AddAll(false);
  return std::move(builder).Finish();
}

Run Recording::ToRunWith(const StoredValues& untouched) const {
  RunBuilder builder(*this);
  builder.AddAll(true);
  std::set<std::string> added;
  for (const OnnxPort& output : graph().outputs) {
    if (added.insert(output.name).second) builder.AddOutput(output.name, untouched.at(output.name));
  }
  return std::move(builder).Finish();
}

}  // namespace opdiff
