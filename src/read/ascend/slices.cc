#include "read/ascend/slices.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "formats/tensors/tensor_file.h"
#include "formats/text/json.h"
#include "read/ascend/folder.h"
#include "tensor/views.h"

namespace opdiff::ascend {
namespace {

// {"threadMode": 1, "slice_instance_num": 2, "outputCutList": [[2, 1]],
//  "input_tensor_slice": [thread][tensor][axis] of {"lower": 0, "higher": 3}, "output_tensor_slice": the same}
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

Dump ReadNpy(const Path& path) {
  const auto open = [path = path.native()](bool) {
    return ReadTensorFile(std::make_shared<const File>(path)).tensors[0].tensor;
  };
  const TensorPtr tensor = open(true);
  DumpTensor output{.name = path.native(),
                    .dtype_name = std::string(Name(tensor->dtype())),
                    .dtype = tensor->dtype(),
                    .shape = tensor->shape(),
                    .open = open};
  return {.path = path.native(), .variant = DumpVariant::kNpy, .outputs = {std::move(output)}};
}

struct Slice {
  const DumpFile* file = nullptr;
  Dump dump;
  std::string problem;  // Why there is no dump.
};

class Joiner {
 public:
  explicit Joiner(const DumpEntry& entry) : entry_(entry) {
    for (const DumpFile& file : entry.files) {
      Slice& slice = slices_.emplace_back(Slice{&file});
      try {
        slice.dump = ReadDump(file.path);
        if (!plan_) plan_ = ReadSlicePlan(slice.dump);
      } catch (const Error& error) {
        slice.problem = error.what();
      }
    }
  }

  size_t slice_count() const { return slices_.size(); }

  Dump Join() {
    // Where the names do not number the slices, time alone orders them.
    const bool unnumbered = SlicePosition(slices_.front().file->name) == SlicePosition(slices_.back().file->name);
    if (!unnumbered || !plan_ || plan_->count != slices_.size()) KeepLatestOfEachPosition();
    if (!plan_) return WithoutPlan();
    const bool whole = plan_->count == slices_.size();
    for (size_t i = 0; i < slices_.size(); ++i) {
      TakeSliceShapes(*plan_, whole ? i : static_cast<size_t>(slices_[i].file->name.thread), slices_[i].dump);
    }
    const auto first =
        std::find_if(slices_.begin(), slices_.end(), [](const Slice& slice) { return slice.problem.empty(); });
    if (first == slices_.end()) throw Error(slices_[0].problem);
    Dump joined = first->dump;
    bool cut = false;
    for (size_t i = 0; i < joined.outputs.size(); ++i) {
      const std::optional<size_t> axis = plan_->CutAxis(i);
      if (axis) JoinOutput(i, *axis, joined.outputs[i]);
      cut |= axis.has_value();
    }
    if (!cut) return Latest();
    for (DumpTensor& input : joined.inputs) {
      input.is_slice = std::max(plan_->count, slices_.size()) > 1;
      if (first != slices_.begin()) input.problem = slices_[0].problem;
      if (!whole && Position(*first) != 0 && !Missing().empty()) input.problem = Missing();
    }
    return joined;
  }

 private:
  static int64_t Position(const Slice& slice) { return SlicePosition(slice.file->name).back(); }

  // The operator ran more than once.
  void KeepLatestOfEachPosition() {
    // Where most slices ran more often, the last execution lacks this one.
    std::map<int64_t, size_t> runs;
    for (const Slice& slice : slices_) ++runs[Position(slice)];
    std::vector<size_t> counts;
    counts.reserve(runs.size());
    for (const auto& [position, count] : runs) counts.push_back(count);
    std::ranges::sort(counts);
    if (plan_ && runs.size() <= plan_->count)
      std::erase_if(slices_, [&](const Slice& slice) { return runs[Position(slice)] < counts[counts.size() / 2]; });
    const auto kept = std::unique(slices_.rbegin(), slices_.rend(), [](const Slice& a, const Slice& b) {
      return SlicePosition(a.file->name) == SlicePosition(b.file->name);
    });
    slices_.erase(slices_.begin(), kept.base());
  }

  Dump Latest() {
    Slice& latest = *std::max_element(slices_.begin(), slices_.end(), [](const Slice& a, const Slice& b) {
      return a.file->name.timestamp < b.file->name.timestamp;
    });
    if (!latest.problem.empty()) throw Error(latest.problem);
    return std::move(latest.dump);
  }

  Dump WithoutPlan() {
    Dump dump = Latest();
    if (slices_.size() == 1) return dump;
    for (DumpTensor& input : dump.inputs) input.is_slice = true;
    for (DumpTensor& output : dump.outputs) {
      output.problem =
          Format("{}: is one of {} slices, but no header says how they fit together; compare the slices one by one",
                 output.name, slices_.size());
    }
    return dump;
  }

  // Empty if there are enough slices.
  std::string Missing() const {
    if (slices_.size() >= plan_->count) return "";
    constexpr size_t kMostNamed = 5;
    std::vector<std::string> missing;
    std::set<int64_t> present;
    for (const Slice& slice : slices_) present.insert(Position(slice));
    for (size_t k = 0; k < plan_->count && missing.size() < kMostNamed; ++k) {
      if (!present.contains(static_cast<int64_t>(k))) missing.push_back(std::to_string(k));
    }
    const size_t count = plan_->count - slices_.size();
    return Format("{}: {} ran in {} slices, and {} missing ({}{}); copy the folder again, or dump it again",
                  entry_.files[0].path.parent_path().native(), Printable(entry_.key, 200), plan_->count,
                  count == 1 ? "1 is" : Format("{} are", count), "slice " + Listed(missing, kMostNamed),
                  count > missing.size() ? ", among others" : "");
  }

  // Why this slice's output cannot be a part of `model`, if it cannot.
  static std::string Misfit(const Slice& slice, size_t output, size_t axis, const DumpTensor& model) {
    if (!slice.problem.empty()) return slice.problem;
    if (output >= slice.dump.outputs.size()) {
      return Format("{}: lacks output {}, which another slice has; dump it again", slice.dump.path, output);
    }
    const DumpTensor& part = slice.dump.outputs[output];
    if (!part.problem.empty()) return part.problem;
    Shape expected = model.shape;
    const bool has_axis = axis < std::min(expected.size(), part.shape.size());
    if (has_axis) expected[axis] = part.shape[axis];
    if (has_axis && part.shape == expected && part.dtype == model.dtype) return "";
    return Format("{}: is {} {}, which cannot be joined along axis {} with a slice of {} {}; dump it again", part.name,
                  part.dtype_name, ShapeText(part.shape), axis, model.dtype_name, ShapeText(model.shape));
  }

  void JoinOutput(size_t output, size_t axis, DumpTensor& joined) const {
    if (joined.problem.empty()) joined.problem = Missing();
    std::vector<std::function<TensorPtr(bool)>> parts;
    Shape shape = joined.shape;
    for (const Slice& slice : slices_) {
      if (joined.problem.empty()) joined.problem = Misfit(slice, output, axis, joined);
      if (!joined.problem.empty()) return;
      const DumpTensor& part = slice.dump.outputs[output];
      if (!parts.empty()) shape[axis] += part.shape[axis];
      parts.push_back(part.open);
    }
    if (!CountElements(shape)) {
      joined.problem =
          Format("{}: its slices make the impossible shape {}; dump it again", joined.name, ShapeText(shape));
    }
    joined.shape = std::move(shape);
    // There may be more slices than descriptors.
    joined.open = [parts, axis](bool) {
      std::vector<TensorPtr> tensors;
      tensors.reserve(parts.size());
      for (const auto& open : parts) tensors.push_back(open(false));
      return Concatenated(std::move(tensors), axis);
    };
  }

  const DumpEntry& entry_;
  std::vector<Slice> slices_;
  std::optional<SlicePlan> plan_;
};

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

Dump ReadEntry(const DumpEntry& entry, size_t* older_slices) {
  if (entry.joined) {
    Joiner joiner(entry);
    Dump joined = joiner.Join();
    if (older_slices != nullptr) *older_slices = entry.files.size() - joiner.slice_count();
    return joined;
  }
  const DumpFile& file = entry.files[0];
  return file.name.kind == DumpKind::kNumpy ? ReadNpy(file.path) : ReadDump(file.path);
}

}  // namespace opdiff::ascend
