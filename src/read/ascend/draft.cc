#include "read/ascend/draft.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "formats/ascend/graph.h"

namespace opdiff::ascend {
namespace {

// Device memory is reused, so an input is the latest output that had its address and its size.
class Memory {
 public:
  void FindProducer(DraftValue& input) const {
    const auto found = outputs_.find(input.item->tensor.address);
    if (found == outputs_.end()) return;
    const DumpTensor& read = input.item->tensor;
    const DumpTensor& written = found->second.item->tensor;
    const bool same_size = read.dtype == written.dtype && CountElements(read.shape) == CountElements(written.shape);
    if (!same_size && !read.is_slice && read.payload.size_bytes != written.payload.size_bytes) return;
    input.producer = found->second.op;
    input.producer_output = found->second.item->index;
  }

  void Write(uint32_t op, const Item& output) {
    if (output.tensor.address != 0) outputs_[output.tensor.address] = {op, &output};
  }

 private:
  struct Output {
    uint32_t op = 0;
    const Item* item = nullptr;
  };
  std::map<uint64_t, Output> outputs_;
};

// An eager call hands on what its kernels wrote: the latest result at that address, or else the very latest.
void FindKernel(const Draft& draft, const std::vector<uint32_t>& kernels, DraftValue& output) {
  for (size_t at = kernels.size(); at-- > 0;) {
    for (const Item& result : draft.ops[kernels[at]].record->outputs) {
      const bool same = result.tensor.address == output.item->tensor.address;
      if (!same && output.producer != kNoIndex) continue;
      output.producer = kernels[at];
      output.producer_output = result.index;
      if (same) return;
    }
  }
}

// No operator makes a weight, and it is seldom an operator's first input.
void FindParameters(DraftOp& op) {
  for (DraftValue& value : op.values) {
    if (value.role == Role::kInput && value.producer == kNoIndex && value.index > 0) value.role = Role::kParameter;
  }
  std::ranges::stable_sort(op.values, {}, &DraftValue::role);
}

}  // namespace

Draft DraftFromDumps(const DumpSet& dumps) {
  Draft draft;
  Memory memory;
  std::map<int64_t, std::vector<uint32_t>> kernels;  // By the number of their call.
  for (const Record& record : dumps.records()) {
    DraftOp op{.name = record.name, .type = record.type.empty() ? record.name : record.type, .record = &record};
    for (const Item& item : record.inputs) {
      op.values.push_back({.role = Role::kInput, .index = item.index, .item = &item});
      memory.FindProducer(op.values.back());
      draft.compiled = draft.compiled || op.values.back().producer != kNoIndex;
      if (item.overwritten) op.values.back().item = nullptr;
    }
    for (const Item& item : record.outputs) {
      op.values.push_back({.index = item.index, .item = &item});
      if (record.call && !record.call->of_kernel) FindKernel(draft, kernels[record.call->number], op.values.back());
      memory.Write(static_cast<uint32_t>(draft.ops.size()), item);
    }
    if (record.call && record.call->of_kernel)
      kernels[record.call->number].push_back(static_cast<uint32_t>(draft.ops.size()));
    draft.ops.push_back(std::move(op));
  }
  if (draft.compiled) std::ranges::for_each(draft.ops, FindParameters);
  // The way from a kernel to its call is known even without addresses.
  draft.compiled = draft.compiled || !kernels.empty();

  return draft;
}

RunBuilder::RunBuilder(std::shared_ptr<const DumpSet> dumps, bool of_graph)
    : dumps_(std::move(dumps)), of_graph_(of_graph) {
  run_.origin = dumps_->origin();
  run_.detail = Detail::kElements;
  run_.warnings = dumps_->warnings();
}

uint32_t RunBuilder::AddValue(View view, const Details& details) {
  std::string_view dtype = details.dtype;
  if (view.tensor != nullptr) dtype = view.tensor->dtype ? Name(*view.tensor->dtype) : view.tensor->dtype_name;
  values_.push_back({.signature = run_.Intern(ValueKind::kTensor, "tensor", dtype, view.shape),
                     .slot = run_.Keep(std::to_string(details.index)),
                     .file = run_.Keep(details.file.substr(details.file.rfind('/') + 1)),
                     .producer = details.producer,
                     .role = details.role});
  if (of_graph_) run_.tensor_names.push_back(run_.Keep(details.tensor_name));
  views_.push_back(std::move(view));
  return static_cast<uint32_t>(views_.size() - 1);
}

void RunBuilder::AddOperator(std::string_view name, std::string_view type, const std::vector<std::string>& originals) {
  const std::string_view kept = run_.Keep(name);
  run_.Add({.name = kept, .stem = kept, .type = run_.Keep(type)}, values_);
  values_.clear();
  if (!of_graph_) return;
  std::vector<std::string_view>& names = run_.originals.emplace_back();
  std::unordered_set<std::string_view> seen;
  for (const std::string& original : originals) {
    if (!original.empty() && seen.insert(original).second) names.push_back(run_.Keep(original));
  }
}

Run RunBuilder::Finish() && {
  // The views point into the dumps.
  run_.open = [dumps = std::move(dumps_), views = std::move(views_)](const Value& value) {
    return views[value.id].Open();
  };
  return std::move(run_);
}

View OwnView(const DraftValue& value, const CustomConverters& converters) {
  if (value.item == nullptr) return {.shape = value.origin.shape, .problem = "the tensor was not dumped"};
  return BestView(value.item->tensor, value.Hints(), converters);
}

Run BuildRun(const Draft& draft, std::shared_ptr<const DumpSet> dumps, const Viewer& viewer) {
  RunBuilder builder(std::move(dumps), draft.of_graph);
  std::map<std::pair<uint32_t, int64_t>, uint32_t> output_ids;
  std::vector<std::string> gaps = draft.gaps;
  for (uint32_t index = 0; index < draft.ops.size(); ++index) {
    const DraftOp& op = draft.ops[index];
    for (const DraftValue& value : op.values) {
      const std::string dtype = value.graph_dtype.empty() ? "" : PlainDTypeName(value.graph_dtype);
      RunBuilder::Details details{.role = value.role, .index = value.index, .dtype = dtype};
      if (value.item != nullptr) details.file = value.item->file;
      const auto producer = output_ids.find({value.producer, value.producer_output});
      if (producer != output_ids.end()) details.producer = producer->second;
      View view = viewer ? viewer(value, details) : OwnView(value);
      const uint32_t id = builder.AddValue(std::move(view), details);
      if (value.role == Role::kOutput) output_ids[{index, value.index}] = id;
    }
    builder.AddOperator(op.name, op.type, op.originals);
    if (op.record != nullptr && !op.record->problem.empty()) gaps.push_back(op.record->problem);
  }
  Run run = std::move(builder).Finish();
  run.compiled = draft.compiled;
  run.lists_all_nodes = draft.of_graph;
  run.gaps = std::move(gaps);
  std::ranges::copy(draft.warnings, std::back_inserter(run.warnings));
  return run;
}

}  // namespace opdiff::ascend
