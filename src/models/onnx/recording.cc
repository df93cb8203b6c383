#include "models/onnx/recording.h"

#include <cmath>

#include "diagnose/rounding.h"
#include "models/inputs/convert.h"
#include "models/mapped.h"
#include "models/value_range.h"

namespace opdiff {
namespace {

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

  Run Finish() && {
    run_.originals.resize(run_.ops.size());
    run_.open = [tensors = std::move(tensors_)](const Value& value) { return tensors[value.id]; };
    return std::move(run_);
  }

 private:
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
  for (const OnnxPort& input : graph().inputs)
    builder.Add({.name = input.name, .type = "Input", .outputs = {input.name}});
  for (const auto& [name, value] : values_) {
    if (graph().IsConstant(name)) builder.Add({.name = name, .type = "Constant", .outputs = {name}});
  }
  for (const OnnxNode& node : graph().nodes) {
    if (!node.constant) builder.Add(node);
  }
  return std::move(builder).Finish();
}

}  // namespace opdiff
