#pragma once

#include "match/pairing.h"
#include "read/ascend/reader.h"
#include "read/ascend/view.h"

// Pairs two sides of operator dumps. It makes their Runs too, since a partner may say what is padding, which tensors a
// header lacks, and whether the files of one name are executions that pair.
namespace opdiff::ascend {

struct PairingOptions {
  GraphPaths graphs;
  // Pairs each dumped tensor just as the graphs say, even codes and slices, and infers nothing more.
  bool literal = false;
  bool join_named_slices = true;  // It matters only without a graph.
  CustomConverters converters;
  // Optional. It says why the golden has nothing for an operator, or returns an empty text for the usual message.
  std::function<std::string(std::string_view op)> explain_missing;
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
  Pairing pairing;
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

// Reads one side with its own graph. Throws Error if it cannot be read at all.
DumpSide ReadSide(const RunPlace& place, bool is_target, const PairingOptions& options, WorkerPool& pool);

// Throws Error if the graphs do not go with such dumps.
DumpRuns PairSides(DumpSide target, DumpSide golden, const PairingOptions& options);

}  // namespace opdiff::ascend
