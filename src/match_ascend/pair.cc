#include "match_ascend/pair.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "match_ascend/steps.h"
#include "read/ascend/placement.h"
#include "read/ascend/torchair_graph.h"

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

// Makes the target's graph lead to the golden's tensors, and gives the dumped tensors the graphs' indices.
Rules JoinGraphs(const PairingOptions& options, DumpSide& target, DumpSide& golden) {
  Rules rules = std::move(*target.graph);
  if (!options.literal) {
    PlaceByGraph(rules, *target.dumps);
    PlaceByGraph(golden.graph ? *golden.graph : rules, *golden.dumps);
  }
  if (!target.dumps->is_device()) return rules;
  if (!options.graphs.quantization.empty())
    FollowQuantization(MakeRules(ReadCompiledModel(options.graphs.quantization), golden.dumps->Batch()), rules);
  if (golden.graph) FollowOtherBuild(*golden.graph, rules);
  if (!options.literal) NameSourcesOfCopies(rules);
  return rules;
}

// By record.
std::vector<bool> RanEquallyOften(const DumpSet& dumps, const DumpSet& other) {
  std::vector<bool> equally;
  for (const Record& record : dumps.records()) {
    const Record* same = record.earlier.empty() ? nullptr : other.FindSame(record, dumps);
    equally.push_back(same != nullptr && same->earlier.size() == record.earlier.size());
  }
  return equally;
}

// A tensor whose address is null on both devices is an optional one that neither run has.
void DropSharedNulls(DumpSet& target, DumpSet& golden) {
  const auto is_null = [](const Item& item) { return item.tensor.is_null; };
  for (const Record& record : target.records()) {
    const Record* same = golden.FindSame(record, target);
    // An operator that left no result at all has not been checked.
    if (same == nullptr || (!record.outputs.empty() && std::ranges::all_of(record.outputs, is_null))) continue;
    for (const Role role : {Role::kInput, Role::kOutput}) {
      std::erase_if(target.Editable(record).Items(role), [&](const Item& item) {
        const auto is_twin = [&](const Item& other) { return other.index == item.index && is_null(other); };
        return is_null(item) && std::erase_if(golden.Editable(*same).Items(role), is_twin) > 0;
      });
    }
  }
}

bool HoldsOnlyCalls(const DumpSet& dumps) {
  return std::ranges::all_of(dumps.records(), [](const Record& record) { return record.call.has_value(); });
}

// Decides which files and which tensors of the two sides stand for each other. Gives the rules, if a graph applies.
std::optional<Rules> LineUp(const PairingOptions& options, DumpSide& target_side, DumpSide& golden_side) {
  DumpSet& target = *target_side.dumps;
  DumpSet& golden = *golden_side.dumps;
  const bool two_devices = target.is_device() && golden.is_device();
  // A tree may hold a model's runs, which the graph is for, and eager calls beside them.
  const bool by_graph = target_side.graph && !(two_devices && HoldsOnlyCalls(target));
  if (!options.literal) {
    if (two_devices && !by_graph) {
      const std::vector<bool> of_target = RanEquallyOften(target, golden);
      golden.SeparateExecutions(RanEquallyOften(golden, target));
      target.SeparateExecutions(of_target);
    }
    target.NoteDisplaced();
    golden.NoteDisplaced();
  }
  std::optional<Rules> rules;
  if (by_graph) rules = JoinGraphs(options, target_side, golden_side);
  if (options.literal || !two_devices) return rules;
  if (!by_graph) {
    PlaceBySizes([&](const Record& record) { return golden.FindSame(record, target); }, target);
    PlaceBySizes([&](const Record& record) { return target.FindSame(record, golden); }, golden);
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

// Each dumped tensor now stands for the one that has its place in the golden's operator of the same name.
void PairByName(const DumpSet& target, const DumpSet& golden, Draft& draft) {
  for (DraftOp& op : draft.ops) {
    const Record* partner = op.record != nullptr ? golden.FindSame(*op.record, target) : nullptr;
    if (target.is_one_file() && golden.is_one_file()) partner = &golden.records().front();

    for (DraftValue& value : op.values) {
      const bool dumped = op.record != nullptr && op.record->Find(value.role, value.index) != nullptr;
      value.origin.op = partner != nullptr && dumped ? partner->key : "";
      value.origin.index = value.index;
    }
  }
}

Draft DraftTarget(const DumpRuns& runs, bool literal) {
  if (!runs.rules) return DraftFromDumps(*runs.target_dumps);
  const auto in_golden = [&](const RuleOp& op) {
    return op.selects_gear && runs.golden_dumps->Find(op.name) != nullptr;
  };
  return DraftFromRules(*runs.rules, *runs.target_dumps, {literal, std::ranges::any_of(runs.rules->ops, in_golden)});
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

DumpSide ReadSide(const RunPlace& place, bool is_target, const PairingOptions& options, WorkerPool& pool) {
  const GraphPaths& graphs = options.graphs;
  const SliceKeys keys = graphs.Any()                ? SliceKeys::kForGraph
                         : options.join_named_slices ? SliceKeys::kWithoutGraph
                                                     : SliceKeys::kOneByOne;
  // A quantized model's own graph is the one that the quantizing tool wrote.
  const Path& target_graph = graphs.target.empty() ? graphs.quantization : graphs.target;
  return ReadDumpSide(place, is_target ? target_graph : graphs.golden, keys, pool, options.literal);
}

DumpRuns PairSides(DumpSide target, DumpSide golden, const PairingOptions& options) {
  CheckCombination(*target.dumps, *golden.dumps, options.graphs);
  LinkTorchAir(target, golden);
  DumpRuns runs{.target_dumps = target.dumps, .golden_dumps = golden.dumps, .rules = LineUp(options, target, golden)};
  if (!runs.rules && !options.literal) RefuseFusedWithoutGraph(*target.dumps, *golden.dumps);
  Draft draft = DraftTarget(runs, options.literal);
  // Two devices with one graph ran the same build.
  runs.same_operators = !runs.rules || (golden.dumps->is_device() && !golden.graph);
  if (runs.same_operators) PairByName(*target.dumps, *golden.dumps, draft);

  runs.op_places.resize(runs.rules ? runs.rules->ops.size() : draft.ops.size(), kNoIndex);
  for (uint32_t i = 0; i < draft.ops.size(); ++i) runs.op_places[runs.rules ? draft.ops[i].rule : i] = i;
  AssembleRuns(draft, options, runs);
  runs.lacks_quantization_graph = runs.rules && LacksQuantizationGraph(*runs.rules, *golden.dumps, options.graphs);
  for (const auto& [side, run] : {std::pair(&target, &runs.target), std::pair(&golden, &runs.golden)})
    std::ranges::copy(side->dumps->losses(), std::back_inserter(options.literal ? run->warnings : run->gaps));
  if (options.literal) return runs;
  NoteCoverage(draft, runs);
  NoteMissingGraphs(runs);
  return runs;
}

}  // namespace opdiff::ascend
