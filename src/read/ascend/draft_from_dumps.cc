#include <algorithm>
#include <map>

#include "read/ascend/draft.h"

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

Draft DraftFromDumps(const DumpSet& target, const DumpSet& golden) {
  Draft draft;
  Memory memory;
  std::map<int64_t, std::vector<uint32_t>> kernels;  // By the number of their call.
  for (const Record& record : target.records()) {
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
  PairByName(target, golden, draft);
  return draft;
}

void PairByName(const DumpSet& target, const DumpSet& golden, Draft& draft) {
  draft.same_operators = true;
  for (DraftOp& op : draft.ops) {
    const Record* partner = op.record != nullptr ? golden.FindSame(*op.record, target) : nullptr;
    if (target.is_one_file() && golden.is_one_file()) partner = &golden.records().front();

    for (DraftValue& value : op.values) {
      value.is_origins_input = value.role != Role::kOutput;
      const bool dumped = op.record != nullptr && op.record->Find(value.role, value.index) != nullptr;
      value.origin.op = partner != nullptr && dumped ? partner->key : "";
      value.origin.index = value.index;
      value.needs_golden = partner != nullptr && !partner->problem.empty();
    }
  }
}

}  // namespace opdiff::ascend
