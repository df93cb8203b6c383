// One implementation as a graph of tensors, whatever recorded it and however often the model was called.
//
// A decoder that is called for a prompt and then for three single tokens makes four passes. The output of its first
// projection is one node with four instances.

#pragma once

#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "run/run.h"

namespace opdiff::port {

// The tensor that a node is in one pass.
struct Instance {
  const Run* run = nullptr;
  const Value* value = nullptr;
  uint32_t pass = 0;

  // Throws Error unless its file has as many elements as its record says.
  TensorPtr Open() const;
};

// A tensor that differs from all before it in its pass. Weights are none.
struct Node {
  std::vector<Instance> instances;  // By rising pass.
  std::vector<uint32_t> inputs;     // Earlier nodes. Where its making was not recorded, those that it may come from.
  std::vector<uint32_t> readers;
  uint32_t unit = 0;
  uint64_t site = 0;      // It is the same for this tensor of each layer.
  bool is_view = false;   // It is a view, a part or a cast of its one input.
  bool is_given = false;  // It is an input of the model.

  const Value& value() const { return *instances[0].value; }
  std::string Name() const { return instances[0].run->NameOf(value()); }
  // Null if that pass did not make it.
  const Instance* In(uint32_t pass) const;
};

// An operator, with its records of all passes taken as one.
struct Unit {
  const Run* run = nullptr;
  const Operator* op = nullptr;   // Its first record.
  const Value* handed = nullptr;  // If set, the unit is instead the unrecorded code that made this input of `op`.
  uint32_t parent = kNoIndex;     // The module around it, which follows it.
  std::vector<uint32_t> nodes;

  bool IsModule() const { return handed == nullptr && op->kind == OpKind::kModule; }
  std::string Name() const { return handed != nullptr ? run->NameOf(*handed) : std::string(op->name); }
};

// One call of the model.
struct Pass {
  struct Result {
    std::string_view slot;
    uint32_t node = 0;
    bool optional = false;  // It was made outside the model, so the other side need not have it.
  };

  const Run* run = nullptr;
  std::span<const Operator> ops;
  std::vector<Result> results;
};

struct Graph {
  std::vector<Pass> passes;
  std::vector<Unit> units;  // These two are in the order of execution.
  std::vector<Node> nodes;
  std::unordered_map<const Value*, uint32_t> node_by_value;

  // It gives kNoIndex for a weight, and for what is no tensor.
  uint32_t NodeOf(const Value& value) const;
  const Unit& UnitOf(uint32_t node) const { return units[nodes[node].unit]; }
};

// Of the forward passes of these runs, which are steps of one process and must outlive it. Throws Error.
Graph MakeGraph(std::span<const Run> runs);

}  // namespace opdiff::port
