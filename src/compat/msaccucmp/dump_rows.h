// Which rows msaccucmp's tables have, and in what order.

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compat/msaccucmp/flags.h"
#include "match/pairing.h"
#include "match_ascend/pair.h"

namespace opdiff::msaccucmp {

struct PairedDumps {
  ascend::DumpRuns runs;
  Pairing pairing;
  std::vector<std::string> warnings;

  const Value& GoldenOf(const Value& paired) const { return *pairing.values[pairing.IndexOf(paired)].golden; }
};

// Throws Error, also if msaccucmp does not take such folders with those graphs.
PairedDumps PairDumps(const RunPlace& target, const RunPlace& golden, const CompareFlags& flags, WorkerPool& pool);

// The NPUDump and GroundTruth cells, which all rows of a group share.
struct RowNames {
  std::string target;
  std::string golden;
};

struct RowPlan {
  size_t index = 0;
  const ascend::RuleOp* rule = nullptr;  // Null without a graph.
  std::string op_type;
  std::string op_name;
  std::shared_ptr<const RowNames> names;
  const Value* value = nullptr;  // Null in an operator's own row.
  std::string reason;            // If set, the row is not measured.

  // "conv:output:0".
  std::string TensorIndex() const;
};

// Whether only some operators were chosen, so that the table has an OpSequence column.
inline bool ChoosesOps(const CompareFlags& flags) { return flags.range || !flags.selected.empty(); }

// With `every_op`, as the mapping table lists them. Throws Error if a range does not fit the graph.
std::vector<RowPlan> PlanRowsByGraph(PairedDumps& dumps, const CompareFlags& flags, bool every_op);

// Device against device.
std::vector<RowPlan> PlanRowsByName(const PairedDumps& dumps);

RowNames NamesOf(const ascend::Rules& rules, const ascend::Group& group);

// An operator's dumped inputs, or its outputs, by their index.
std::vector<const Value*> DumpedValues(const ascend::DumpRuns& runs, const Operator& op, bool outputs);

}  // namespace opdiff::msaccucmp
