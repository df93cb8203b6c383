#pragma once

#include <vector>

#include "run/run.h"

namespace opdiff {

// The edges of a run that has them, in both directions. A tensor is known by the output that it is.
class GraphEdges {
 public:
  explicit GraphEdges(const Run& run) : by_id_(run.value_count()), readers_(run.value_count()) {
    for (const Operator& op : run.ops) {
      for (const Value& value : op.values) {
        by_id_[value.id] = &value;
        if (value.role == Role::kOutput) outputs_.push_back(&value);
        if (value.producer != kNoIndex) readers_[value.producer].push_back(value.op);
      }
    }
  }

  const std::vector<const Value*>& outputs() const { return outputs_; }
  const std::vector<uint32_t>& ReadersOf(const Value& output) const { return readers_[output.id]; }

  std::vector<const Value*> InputsOf(const Operator& op) const {
    std::vector<const Value*> inputs;
    for (const Value& value : op.values) {
      if (value.producer != kNoIndex) inputs.push_back(by_id_[value.producer]);
    }
    return inputs;
  }

 private:
  std::vector<const Value*> by_id_;
  std::vector<const Value*> outputs_;
  std::vector<std::vector<uint32_t>> readers_;
};

}  // namespace opdiff
