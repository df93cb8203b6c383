#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "match_ascend/steps.h"

namespace opdiff::ascend {
namespace {

// The tensors of the graph that have a partner, under this name or as a copy.
class Paired {
 public:
  Paired(const Draft& draft, const DumpRuns& runs) : rules_(*runs.rules) {
    size_t id = 0;
    for (const DraftOp& op : draft.ops) {
      for (const DraftValue& value : op.values) {
        if (runs.partners[id++] == kNoIndex) continue;
        if (value.role == Role::kOutput) outputs_.emplace(op.rule, value.index);
        if (!runs.same_operators) origins_.emplace(value.origin.op, value.origin.index);
      }
    }
    for (const uint32_t index : rules_.order) {
      const RuleOp& op = rules_.ops[index];
      const bool passes_on = op.inputs.size() == 1 ? op.IsCopy() || !op.Computes() : op.type == "Reshape";
      if (op.IsConstant() || op.IsModelInput() || (passes_on && !op.inputs.empty() && Has(op.inputs[0]))) {
        outputs_.emplace(index, 0);
      }
      // Of the copies for dynamic batches, one ran.
      const auto has = [&](const Edge& edge) { return Has(edge); };
      if (op.type == "Merge" && std::ranges::any_of(op.inputs, has)) outputs_.emplace(index, 0);
    }
  }

  bool Has(const Edge& edge) const {
    if (edge.op == kNoIndex) return false;
    const Origin origin = rules_.ops[edge.op].OriginOf(edge.index);
    return outputs_.contains({edge.op, edge.index}) || origins_.contains({origin.op, origin.index});
  }

 private:
  const Rules& rules_;
  std::set<std::pair<uint32_t, int64_t>> outputs_;
  std::set<std::pair<std::string, int64_t>> origins_;
};

bool LacksDump(const Draft& draft, const DumpRuns& runs, uint32_t op) {
  const uint32_t place = runs.op_places[op];
  return runs.rules->ops[op].Computes() && (place == kNoIndex || draft.ops[place].record == nullptr);
}

// Says, by the rules' operator, whether a fault in it would show in a tensor that is compared. The model's outputs
// count as compared, since one that is not makes a gap of its own.
std::vector<bool> FindObserved(const Draft& draft, const DumpRuns& runs) {
  const Rules& rules = *runs.rules;
  std::vector<bool> observed(rules.ops.size());
  std::vector<uint32_t> open;
  const auto add = [&](uint32_t op) {
    if (op == kNoIndex || observed[op]) return;
    observed[op] = true;
    open.push_back(op);
  };
  for (const Edge& result : rules.results) add(result.op);
  size_t id = 0;
  for (const DraftOp& op : draft.ops) {
    for (const DraftValue& value : op.values) {
      if (runs.partners[id++] == kNoIndex) continue;
      if (value.role == Role::kOutput) add(op.rule);
      if (value.producer != kNoIndex) add(draft.ops[value.producer].rule);
    }
  }
  while (!open.empty()) {
    const RuleOp& op = rules.ops[open.back()];
    open.pop_back();
    for (const Edge& edge : op.inputs) add(edge.op);
    std::ranges::for_each(op.subgraph_ends, add);
  }
  return observed;
}

void NoteUndumped(const Draft& draft, const Paired& paired, DumpRuns& runs) {
  const Rules& rules = *runs.rules;
  const std::vector<bool> observed = FindObserved(draft, runs);
  std::vector<std::string> names;
  std::vector<std::string> unobserved;
  size_t computing = 0;
  size_t unchecked = 0;
  for (const uint32_t index : rules.order) {
    const RuleOp& op = rules.ops[index];
    if (op.Computes()) ++computing;
    if (!LacksDump(draft, runs, index)) continue;
    (op.has_results && !observed[index] ? unobserved : names).push_back(op.name);
    if (op.l1_group.empty() && !paired.Has({.op = index})) ++unchecked;
  }
  if (!unobserved.empty()) {
    runs.target.gaps.push_back(
        Format("{}: has no dump of {}, and nothing that is compared depends on {}; dump every operator",
               runs.target.origin, Listed(unobserved), unobserved.size() == 1 ? "it" : "them"));
  }
  if (names.empty()) return;
  // A few operators need no task on the device, such as a concatenation in place. Where many lack a dump, the rounding
  // that is allowed between two compared tensors could hide a fault.
  const bool thin = unchecked > 1 && 5 * unchecked > computing;
  (thin ? runs.target.gaps : runs.target.warnings)
      .push_back(Format("{}: has no dump of {} of the graph: {}; dump every operator to check them", runs.target.origin,
                        Counted(names.size(), "operator"), Listed(names)));
}

// The codes of a quantized layer are never compared, so all rests on what is made of them.
void NoteUncheckedLayers(const Draft& draft, const Paired& paired, DumpRuns& runs) {
  std::vector<std::string> names;
  for (const DraftOp& op : draft.ops) {
    if (op.type != "AscendDequant" || op.record == nullptr) continue;
    if (paired.Has({.op = op.rule})) return;
    names.push_back(op.name);
  }
  if (names.empty()) return;
  runs.target.gaps.push_back(
      Format("{}: no golden stands for the results of its quantized layers, {}; check that --graph is the build's "
             "graph, and --quant-graph the quantizing tool's",
             runs.target.origin, Listed(names)));
}

void NoteOnlyIn(const DumpSet& has, const DumpSet& lacks, Run& run) {
  std::vector<std::string> names;
  bool only_copies = true;
  for (const Record& record : has.records()) {
    if ((record.inputs.empty() && record.outputs.empty()) || lacks.FindSame(record, has) != nullptr) continue;
    names.push_back(record.name);
    only_copies = only_copies && (record.type == "Cast" || record.type == "TransData");
  }
  if (names.empty()) return;
  (only_copies ? run.warnings : run.gaps)
      .push_back(Format("{}: lacks {} that {} has: {}; copy or dump it again, or for two builds give --graph and "
                        "--golden-graph",
                        lacks.origin(), Counted(names.size(), "operator"), has.origin(), Listed(names)));
}

// An input that one side lacks is another operator's output, but nothing stands in for an output.
void NoteOutputsOnlyIn(const DumpSet& has, const DumpSet& lacks, Run& run) {
  std::vector<std::string> names;
  for (const Record& record : has.records()) {
    const Record* same = lacks.FindSame(record, has);
    if (same == nullptr || !same->problem.empty()) continue;
    for (const Item& item : record.outputs) {
      if (!item.tensor.is_null && same->Find(Role::kOutput, item.index) == nullptr)
        names.push_back(Format("{}:{}", record.name, item.index));
    }
  }
  if (names.empty()) return;
  run.gaps.push_back(Format("{}: lacks {} that {} has: {}; dump both runs with the same settings", lacks.origin(),
                            Counted(names.size(), "output"), has.origin(), Listed(names)));
}

// Those that were spared a missing golden only because the compiler seems to have added them.
void NoteUnknownToGolden(const Draft& draft, DumpRuns& runs) {
  std::vector<std::string> names;
  for (size_t i = 0; i < draft.ops.size(); ++i) {
    const std::span<const Value> values = runs.target.ops[i].values;
    const auto unknown = [&](const Value& value) {
      const ValueSource& source = runs.sources[value.id];
      return value.role == Role::kOutput && source.item != nullptr && !source.origin.op.empty() &&
             source.origin.computed && runs.partners[value.id] == kNoIndex;
    };
    if (std::ranges::any_of(values, unknown)) names.push_back(draft.ops[i].name);
  }
  if (names.empty()) return;
  runs.target.warnings.push_back(
      Format("{}: has no file for the outputs of {}, so the compiler is taken to have added {}; if not, save those "
             "outputs too",
             runs.golden.origin, Listed(names), names.size() == 1 ? "it" : "them"));
}

void NoteCoverageOfGraph(const Draft& draft, DumpRuns& runs) {
  const Paired paired(draft, runs);
  NoteUndumped(draft, paired, runs);
  if (!runs.same_operators) {
    NoteUnknownToGolden(draft, runs);
    NoteUncheckedLayers(draft, paired, runs);
  }
  std::vector<std::string> names;
  for (const Edge& result : runs.rules->results) {
    // What a copy read may be right, and its result wrong.
    const bool lost_copy = result.op != kNoIndex && runs.target_dumps->is_device() &&
                           runs.rules->ops[result.op].IsCopy() && LacksDump(draft, runs, result.op);
    if (lost_copy || !paired.Has(result)) names.push_back(Format("{}:{}", result.producer, result.index));
  }
  if (names.empty()) return;
  runs.target.gaps.push_back(
      Format("{}: the model's output{} {} could not be compared, for want of a dump or of a golden; check that both "
             "sides ran to the end, with every operator dumped",
             runs.target.origin, names.size() == 1 ? "" : "s", Listed(names)));
}

}  // namespace

void NoteCoverage(const Draft& draft, DumpRuns& runs) {
  if (runs.target_dumps->is_one_file()) return;
  if (runs.rules) NoteCoverageOfGraph(draft, runs);
  if (!runs.same_operators || !runs.golden_dumps->is_device() || runs.golden_dumps->is_one_file()) return;
  NoteOnlyIn(*runs.golden_dumps, *runs.target_dumps, runs.target);
  NoteOnlyIn(*runs.target_dumps, *runs.golden_dumps, runs.golden);
  NoteOutputsOnlyIn(*runs.golden_dumps, *runs.target_dumps, runs.target);
  NoteOutputsOnlyIn(*runs.target_dumps, *runs.golden_dumps, runs.golden);
}

}  // namespace opdiff::ascend
