// {"threadMode": 1, "slice_instance_num": 2, "outputCutList": [[2, 1]],
//  "input_tensor_slice": [thread][tensor][axis] of {"lower": 0, "higher": 3}, "output_tensor_slice": the same}
#include "read/ascend/slice_plan.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "formats/text/json.h"

namespace opdiff::ascend {
namespace {

class PlanReader final : public JsonHandler {
 public:
  SlicePlan plan;

  void Key(std::string_view key) override { (depth_ == 1 ? member_ : key_) = key; }

  void Open(bool) override {
    ++depth_;
    if (depth_ == 3 && member_ == "outputCutList") plan.output_cuts.emplace_back();
    if (std::vector<std::vector<Shape>>* threads = Threads()) {
      if (depth_ == 3) threads->emplace_back();
      if (depth_ == 4) threads->back().emplace_back();
      if (depth_ == 5) threads->back().back().push_back(0);
    }
  }

  void Close() override { --depth_; }

  void Leaf(const JsonLeaf& leaf) override {
    // Far beyond any shape, and small enough to subtract.
    const int64_t number = std::clamp<int64_t>(leaf.integer, -1, INT64_MAX / 4);
    if (depth_ == 1 && member_ == "threadMode") plan.automatic = number != 0;
    if (depth_ == 1 && member_ == "slice_instance_num") plan.count = static_cast<size_t>(std::max<int64_t>(number, 0));
    if (depth_ == 3 && member_ == "outputCutList") plan.output_cuts.back().push_back(number);
    if (depth_ == 5 && Threads() != nullptr && (key_ == "lower" || key_ == "higher")) {
      (key_ == "lower" ? lower_ : higher_) = number;
      Threads()->back().back().back() = higher_ - lower_;
    }
  }

 private:
  std::vector<std::vector<Shape>>* Threads() {
    if (member_ == "input_tensor_slice") return &plan.input_shapes;
    return member_ == "output_tensor_slice" ? &plan.output_shapes : nullptr;
  }

  size_t depth_ = 0;
  std::string member_;
  std::string key_;
  int64_t lower_ = 0;
  int64_t higher_ = 0;
};

void TakeShapes(const std::vector<std::vector<Shape>>& shapes, size_t thread, const Dump& dump,
                std::vector<DumpTensor>& tensors) {
  if (thread >= shapes.size()) return;
  for (size_t i = 0; i < std::min(tensors.size(), shapes[thread].size()); ++i) {
    if (!shapes[thread][i].empty()) SetStoredShape(dump, tensors[i], shapes[thread][i]);
  }
}

}  // namespace

std::optional<size_t> SlicePlan::CutAxis(size_t output) const {
  if (output >= output_cuts.size()) return std::nullopt;
  const Shape& cuts = output_cuts[output];
  const auto cut = std::find_if(cuts.begin(), cuts.end(), [](int64_t parts) { return parts != 1; });
  if (cut == cuts.end()) return std::nullopt;
  return static_cast<size_t>(cut - cuts.begin());
}

std::optional<SlicePlan> ReadSlicePlan(const Dump& dump) {
  if (dump.attributes.empty() || !dump.attributes[0].value.starts_with('{')) return std::nullopt;
  const MemorySource text(dump.path, dump.attributes[0].value);
  PlanReader reader;
  if (const std::optional<JsonFault> fault = ParseJson(text, 0, text.size_bytes(), reader)) {
    Fail("{}: the plan of its slices, in attribute \"{}\", is {}; dump it again", dump.path,
         Printable(dump.attributes[0].name, 60), fault->what);
  }
  if (reader.plan.count == 0 && reader.plan.output_cuts.empty()) return std::nullopt;  // Some other JSON.
  return std::move(reader.plan);
}

void TakeSliceShapes(const SlicePlan& plan, size_t thread, Dump& dump) {
  if (!plan.automatic) return;
  TakeShapes(plan.input_shapes, thread, dump, dump.inputs);
  TakeShapes(plan.output_shapes, thread, dump, dump.outputs);
}

}  // namespace opdiff::ascend
