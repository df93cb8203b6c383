// What a compiled graph says about the source model: which operators each of its own stands for, and which tensors.

#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/ascend/graph.h"
#include "run/value.h"

namespace opdiff::ascend {

// A tensor of the source model.
struct Origin {
  std::string op;  // Empty for none.
  int64_t index = 0;
  std::string layout;  // "NCHW"; empty if the graph gives none.
  Shape shape;
  bool assumed =
      false;  // The graph says nothing, so it is the operator's own name, which the compiler may have made up.
  bool computed = true;  // False for a weight or a model's input, which a golden need not have.
};

struct RuleOutput {
  Origin own;     // As recorded for this output.
  Origin origin;  // What it is compared with: a copy in another type or layout has its source's.
  std::string dtype;
  std::string stored_layout;
  Shape stored_shape;
  bool quantized = false;  // It holds codes, or sums of them.
  bool left_out = false;   // The graph says that a dump lacks it.
};

struct Edge {
  std::string producer;
  uint32_t op = kNoIndex;  // kNoIndex if the graph has no such operator.
  int64_t index = 0;
  bool left_out = false;  // The graph says that the reader's dump lacks it.
};

// Whether an operator of this type stands for an input of the model.
bool IsModelInputType(std::string_view type);

struct RuleOp {
  std::string name;
  std::string type;
  int64_t id = 0;
  std::vector<std::string> originals;  // Never empty. One empty name means that the compiler inserted the operator.
  bool lists_originals = false;        // Otherwise they are its own name.
  bool multiop = false;
  std::string l1_group;
  std::vector<Edge> inputs;  // Numbered as in its dump.
  std::vector<RuleOutput> outputs;
  bool has_results = false;  // The graph describes an output. An operator that only steers the streams has none.
  std::vector<uint32_t> subgraph_ends;  // The NetOutput operators of the subgraphs that it calls.
  uint32_t group = 0;
  bool between_quantizers = false;  // It reads codes, and does not turn them back into numbers.
  bool selects_gear = false;        // The compiler added it, to choose among the copies for dynamic batches.

  bool IsConstant() const;
  bool IsModelInput() const;
  // Whether it does work on the device, and so has a dump.
  bool Computes() const;
  // An inserted operator that only changes the type or the layout.
  bool IsCopy() const;
  // A part of a split operator whose result the source model lacks.
  bool IsInner() const;
  // A graph may describe fewer outputs than a dump holds.
  Origin OriginOf(int64_t output) const;
  bool IsQuantized(int64_t output) const;
};

// Operators that together stand for the same ones of the source model, or that ran as one in the L1 buffer.
struct Group {
  std::vector<uint32_t> ops;
  bool l1 = false;
};

struct Rules {
  std::string file;
  std::vector<RuleOp> ops;  // In the file's order.
  std::vector<Group> groups;
  std::vector<Edge> results;    // The model's outputs.
  std::vector<uint32_t> order;  // Of `ops`: producers first, but for the edges that close a loop.

  // Of what an operator reads. Nothing is named if the graph lacks that input or its producer.
  Origin OriginOfInput(const RuleOp& op, size_t input) const;
};

// A model with dynamic batches holds a copy of its graph for each. This is the copy that a name belongs to.
std::optional<int64_t> BatchOf(std::string_view name);
std::string WithoutBatch(std::string_view name);

// Of the copies for dynamic batches, keeps only `batch`.
Rules MakeRules(const CompiledModel& model, std::optional<int64_t> batch);

// Numbers the groups by first appearance among `ops`.
void FormGroups(std::span<const uint32_t> ops, Rules& rules);

// Sets each output's `origin` from the `own` ones.
void TraceCopies(Rules& rules);

// A copy that names its origin also names that of the tensor it copies, where the graph left that out.
void NameSourcesOfCopies(Rules& rules);

}  // namespace opdiff::ascend
