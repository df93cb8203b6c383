#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "read/ascend/assemble.h"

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
        if (!draft.same_operators) origins_.emplace(value.origin.op, value.origin.index);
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

void NoteUndumped(const Draft& draft, DumpRuns& runs) {
  const Rules& rules = *runs.rules;
  std::vector<std::string> names;
  for (const uint32_t index : rules.order) {
    const uint32_t place = runs.op_places[index];
    const bool dumped = place != kNoIndex && draft.ops[place].record != nullptr;
    if (!dumped && rules.ops[index].Computes()) names.push_back(rules.ops[index].name);
  }
  if (names.empty()) return;
  runs.target.warnings.push_back(Format("{}: has no dump of {} of the graph: {}; dump every operator to check them",
                                        runs.target.origin, Counted(names.size(), "operator"), Listed(names)));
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

}  // namespace

void NoteCoverage(const Draft& draft, DumpRuns& runs) {
  if (runs.target_dumps->is_one_file()) return;
  NoteUndumped(draft, runs);
  if (!draft.same_operators) NoteUnknownToGolden(draft, runs);
  const Paired paired(draft, runs);
  std::vector<std::string> names;
  for (const Edge& result : runs.rules->results) {
    if (!paired.Has(result)) names.push_back(Format("{}:{}", result.producer, result.index));
  }
  if (names.empty()) return;
  runs.target.gaps.push_back(
      Format("{}: the model's output{} {} could not be compared, for want of a dump or of a golden; check that both "
             "sides ran to the end, with every operator dumped",
             runs.target.origin, names.size() == 1 ? "" : "s", Listed(names)));
}

}  // namespace opdiff::ascend
