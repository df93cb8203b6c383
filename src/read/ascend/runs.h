#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "read/ascend/dump_set.h"
#include "read/ascend/graph_paths.h"
#include "read/ascend/rules.h"
#include "read/ascend/view.h"
#include "run/run.h"

// Makes Runs of operator dumps. Both sides are read together, since each may say what is padding in the other.
namespace opdiff::ascend {

struct PairingOptions {
  GraphPaths graphs;
  // Pairs each dumped tensor just as the graphs say, even codes and slices, and infers nothing more.
  bool literal = false;
  bool join_named_slices = true;  // It matters only without a graph.
  CustomConverters converters;
};

// Where a value of the target came from, and what it stands for.
struct ValueSource {
  const Item* item = nullptr;  // Null if it was not dumped.
  Origin origin;
  const Item* golden_item = nullptr;
  std::string problem;        // Why it cannot be compared, if the reason lies in the target.
  Layout axes = Layout::kNd;  // The order of its shape, where that is known.
};

struct DumpRuns {
  Run target;
  Run golden;
  std::vector<uint32_t> partners;  // By the id of a target's value: that of the golden's, or kNoIndex.
  bool same_operators = false;     // They pair by name, so what an operator lacks on one side is missed.
  bool lacks_quantization_graph = false;

  std::shared_ptr<const DumpSet> target_dumps;
  std::shared_ptr<const DumpSet> golden_dumps;
  std::optional<Rules> rules;
  std::vector<ValueSource> sources;  // By the id of a target's value.
  // By the rules' operator or, without rules, by the target's record: the operator of `target`, or kNoIndex.
  std::vector<uint32_t> op_places;
};

// Throws Error if a side cannot be read at all, or if the graphs do not go with such dumps.
DumpRuns ReadDumpRuns(const RunPlace& target, const RunPlace& golden, const PairingOptions& options, WorkerPool& pool);

}  // namespace opdiff::ascend
