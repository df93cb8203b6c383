#pragma once

#include <string>
#include <vector>

#include "read/ascend/dump_set.h"
#include "read/ascend/rules.h"

// The target's operators before they become a Run: what each has in its dump, and what that stands for.
namespace opdiff::ascend {

struct DraftValue {
  Role role = Role::kOutput;
  int64_t index = 0;           // Among the inputs and parameters, or among the outputs.
  const Item* item = nullptr;  // Null if it was not dumped.
  std::string_view graph_dtype;
  Origin origin;
  bool is_origins_input = false;  // It pairs with an input of the origin's operator, as between two devices.
  bool needs_golden = false;
  uint32_t producer = kNoIndex;  // Of Draft::ops. An eager call's output has one too: the kernel that wrote it.
  int64_t producer_output = 0;
  std::string doubt;  // What it means if the golden's size is another.
};

struct DraftOp {
  std::string name;
  std::string type;
  std::vector<std::string> originals;
  const Record* record = nullptr;
  uint32_t rule = kNoIndex;        // Of Rules::ops.
  std::vector<DraftValue> values;  // Inputs, parameters, outputs.
};

struct Draft {
  std::vector<DraftOp> ops;  // Producers first.
  bool compiled = false;
  bool same_operators = false;  // Each pairs with the golden's of its own name.
  std::vector<std::string> warnings;
  std::vector<std::string> gaps;
};

// By the rules' operator: its dump, or null.
std::vector<const Record*> RecordsOf(const Rules& rules, const DumpSet& dumps);

// Without `literal`, what a dump lacks is taken from its readers' inputs, and quantized tensors have no origin.
// Throws Error if the graph has none of the dumped operators.
Draft DraftFromRules(const Rules& rules, const DumpSet& target, const DumpSet& golden, bool literal);

// In the order of time. Edges come from equal addresses, and lead from an eager call's kernels to the call.
Draft DraftFromDumps(const DumpSet& target, const DumpSet& golden);

// Each dumped tensor now stands for the one that has its place in the golden's operator of the same name.
void PairByName(const DumpSet& target, const DumpSet& golden, Draft& draft);

}  // namespace opdiff::ascend
