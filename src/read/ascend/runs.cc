#include "read/ascend/runs.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "read/ascend/assemble.h"
#include "read/ascend/executions.h"
#include "read/ascend/placement.h"

namespace opdiff::ascend {
namespace {

void CheckCombination(const DumpSet& target, const DumpSet& golden, const GraphPaths& graphs) {
  if (golden.is_device() && !target.is_device()) {
    Fail("{}: holds a device's dumps, and {} a model's outputs; give the device's first, as the target",
         golden.origin(), target.origin());
  }
  if (!graphs.target.empty() && !target.is_device()) {
    Fail("{}: is the graph of a device's dumps, but {} holds a model's outputs; leave that graph out",
         graphs.target.native(), target.origin());
  }
  if (!graphs.golden.empty() && !golden.is_device()) {
    Fail("{}: is the graph of a golden device's dumps, but {} holds a model's outputs; leave that graph out",
         graphs.golden.native(), golden.origin());
  }
  if (!graphs.quantization.empty() && (golden.is_device() || golden.kind() == DumpKind::kQuantizedModel)) {
    Fail("{}: leads to the original model, but {} does not hold that model's outputs; leave that graph out",
         graphs.quantization.native(), golden.origin());
  }
  if (graphs.Any() && graphs.target.empty() && target.is_device()) {
    Fail("{}: cannot pair the dumps in {} by itself; give the graph of their own build too",
         (graphs.golden.empty() ? graphs.quantization : graphs.golden).native(), target.origin());
  }
}

// Also gives the dumped tensors the indices that the graphs have for them.
Rules ReadRules(const PairingOptions& options, DumpSet& target, DumpSet& golden) {
  const GraphPaths& graphs = options.graphs;
  const auto read = [&](const Path& file, DumpSet& dumps) {
    Rules rules = MakeRules(ReadCompiledModel(file), dumps.Batch());
    if (!options.literal) PlaceByGraph(rules, dumps);
    return rules;
  };
  if (graphs.target.empty()) return read(graphs.quantization, target);
  Rules rules = read(graphs.target, target);
  if (graphs.golden.empty() && !options.literal) PlaceByGraph(rules, golden);
  if (!graphs.quantization.empty()) FollowQuantization(read(graphs.quantization, golden), rules);
  if (!graphs.golden.empty()) FollowOtherBuild(read(graphs.golden, golden), rules);
  if (!options.literal) NameSourcesOfCopies(rules);
  return rules;
}

bool HoldsOnlyCalls(const DumpSet& dumps) {
  return std::ranges::all_of(dumps.records(), [](const Record& record) { return record.call.has_value(); });
}

// Decides which files and which tensors of the two sides stand for each other. Gives the rules, if a graph applies.
std::optional<Rules> LineUp(const PairingOptions& options, DumpSet& target, DumpSet& golden) {
  const bool two_devices = target.is_device() && golden.is_device();
  // A tree may hold a model's runs, which the graph is for, and eager calls beside them.
  const bool by_graph = options.graphs.Any() && !(two_devices && HoldsOnlyCalls(target));
  if (!options.literal) {
    if (two_devices && !by_graph) SeparateExecutions(target, golden);
    NoteDisplaced(target);
    NoteDisplaced(golden);
  }
  std::optional<Rules> rules;
  if (by_graph) rules = ReadRules(options, target, golden);
  if (options.literal || !two_devices) return rules;
  if (!by_graph) {
    PlaceByPartner(golden, target);
    PlaceByPartner(target, golden);
  }
  DropSharedNulls(target, golden);
  return rules;
}

bool LacksQuantizationGraph(const Rules& rules, const DumpSet& golden, const GraphPaths& graphs) {
  const auto lacks_golden = [&](const RuleOp& op) {
    return op.type == "AscendQuant" && !op.originals[0].empty() && golden.Find(op.originals[0]) == nullptr;
  };
  return graphs.quantization.empty() && !golden.is_device() && std::ranges::any_of(rules.ops, lacks_golden);
}

// A fused operator has its first original's name and the last one's result, so by name it would be blamed for nothing.
void RefuseFusedWithoutGraph(const DumpSet& target, const DumpSet& golden) {
  if (!target.is_device() || golden.is_device() || target.is_one_file()) return;
  std::vector<std::string> names;
  for (const Record& record : golden.records()) {
    if (target.FindInAnyBatch(record.key) == nullptr) names.push_back(record.name);
  }
  // The model's inputs have no dump either.
  if (names.size() < 3 || 5 * names.size() <= golden.records().size()) return;
  Fail(
      "{}: lacks {} of the {} in {} ({}), as if they were fused into others; add --graph with the .om file or its JSON",
      target.origin(), Grouped(names.size()), Counted(golden.records().size(), "operator"), golden.origin(),
      Listed(names));
}

void NoteLosses(const DumpSet& dumps, const PairingOptions& options, Run& run) {
  std::ranges::copy(dumps.losses(), std::back_inserter(options.literal ? run.warnings : run.gaps));
}

void NoteMissingGraphs(DumpRuns& runs) {
  const DumpSet& golden = *runs.golden_dumps;
  if (!runs.rules && runs.target_dumps->is_device() && !golden.is_device() && !golden.is_one_file()) {
    runs.target.warnings.push_back(
        Format("{}: without a graph, outputs pair by their operator's name, which is wrong for an operator that was "
               "fused with later ones; add --graph with the .om file or its JSON",
               runs.target.origin));
  }
  if (runs.lacks_quantization_graph) {
    runs.target.warnings.push_back(
        Format("{}: is a quantized model's, but {} seems to hold the original's outputs; add --quant-graph with the "
               "JSON that the quantizing tool wrote",
               runs.rules->file, runs.golden.origin));
  }
}

}  // namespace

DumpRuns ReadDumpRuns(const RunPlace& target, const RunPlace& golden, const PairingOptions& options, WorkerPool& pool) {
  const SliceKeys keys = options.graphs.Any()        ? SliceKeys::kForGraph
                         : options.join_named_slices ? SliceKeys::kWithoutGraph
                                                     : SliceKeys::kOneByOne;
  const auto own = std::make_shared<DumpSet>(target, keys, pool, options.literal);
  const auto other = std::make_shared<DumpSet>(golden, keys, pool, options.literal);
  CheckCombination(*own, *other, options.graphs);
  DumpRuns runs{.target_dumps = own, .golden_dumps = other, .rules = LineUp(options, *own, *other)};
  const DumpSet& target_dumps = *own;
  const DumpSet& golden_dumps = *other;
  if (!runs.rules && !options.literal) RefuseFusedWithoutGraph(target_dumps, golden_dumps);
  Draft draft = runs.rules ? DraftFromRules(*runs.rules, target_dumps, golden_dumps, options.literal)
                           : DraftFromDumps(target_dumps, golden_dumps);
  // One graph for two devices: both ran the same build.
  if (runs.rules && golden_dumps.is_device() && options.graphs.golden.empty())
    PairByName(target_dumps, golden_dumps, draft);

  runs.op_places.resize(runs.rules ? runs.rules->ops.size() : draft.ops.size(), kNoIndex);
  for (uint32_t i = 0; i < draft.ops.size(); ++i) runs.op_places[runs.rules ? draft.ops[i].rule : i] = i;
  AssembleRuns(draft, options, runs);
  runs.lacks_quantization_graph = runs.rules && LacksQuantizationGraph(*runs.rules, golden_dumps, options.graphs);
  NoteLosses(target_dumps, options, runs.target);
  NoteLosses(golden_dumps, options, runs.golden);
  if (options.literal) return runs;
  if (runs.rules) NoteCoverage(draft, runs);
  if (runs.same_operators && golden_dumps.is_device()) NoteOneSided(runs);
  NoteMissingGraphs(runs);
  return runs;
}

}  // namespace opdiff::ascend
