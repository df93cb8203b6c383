#include "parts/agenda.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/text.h"
#include "compare/units.h"

namespace opdiff {
namespace {

using RunKey = std::pair<std::optional<int64_t>, std::optional<int64_t>>;

RunKey KeyOf(const RunId& run) { return {run.step, run.rank}; }

// All that any node saw of one side.
Source Together(const RollCall& roll, SeenSide PartHead::*side, std::vector<std::string>& gaps) {
  std::map<RunKey, std::pair<const SeenSide::Entry*, const PartReader*>> seen;
  for (const auto& part : roll.parts) {
    std::vector<std::string> unlike;
    const PartReader* other = nullptr;
    for (const SeenSide::Entry& entry : (part->head().*side).runs) {
      const auto& [first, first_part] = seen.try_emplace(KeyOf(entry.run), &entry, part.get()).first->second;
      if (first->size_bytes == entry.size_bytes) continue;
      unlike.push_back(Format("({})", entry.run.ToString()));
      other = first_part;
    }
    if (other == nullptr) continue;
    gaps.push_back(Format("{}: saw another {} than {} did, in {}; give every node the same dumps", part->name(),
                          (part->head().*side).path, other->name(), Listed(unlike)));
  }
  const SeenSide& first = roll.parts[0]->head().*side;
  Source source{.path = first.path, .lists_steps = first.lists_steps, .lists_ranks = true};
  for (const auto& [key, where] : seen) source.runs.push_back({where.first->run});
  if (source.runs.empty()) Fail("{}: lists no run; run that part again", roll.parts[0]->name());
  return source;
}

// The plan that one process would have made, had it seen every node's disk.
Plan PlanOfNodes(const RollCall& roll, Agenda& agenda) {
  const Job& job = roll.parts[0]->head().job;
  const Source target = Together(roll, &PartHead::target, agenda.gaps);
  const Source golden = Together(roll, &PartHead::golden, agenda.gaps);
  Plan plan = MakePlan(target, golden, {job.steps, job.ranks});
  agenda.all_ranks = RanksOf(target);
  agenda.gaps.insert(agenda.gaps.end(), plan.gaps.begin(), plan.gaps.end());
  agenda.warnings = plan.warnings;
  return plan;
}

void NoteUnmeasured(const Plan& plan, const std::map<RunKey, const PartReader*>& measured, Agenda& agenda) {
  std::vector<std::string> runs;
  for (const PlacePair& pair : plan.pairs) {
    if (!measured.contains(KeyOf(pair.target.id))) runs.push_back(Format("({})", pair.target.id.ToString()));
  }
  if (runs.empty()) return;
  agenda.gaps.push_back(Format(
      "{}: no part measured {}, as no node holds both sides of {}; put each rank's golden on the node of its target",
      plan.target.path.native(), Listed(runs, 8), runs.size() == 1 ? "it" : "them"));
}

Agenda AgendaOfNodes(const RollCall& roll) {
  Agenda agenda;
  const Plan plan = PlanOfNodes(roll, agenda);
  std::map<RunKey, const PartReader*> measured;
  std::multimap<RunKey, Agenda::Turn> turns;
  for (const auto& part : roll.parts) {
    const PartHead& head = part->head();
    agenda.warnings.insert(agenda.warnings.end(), head.warnings.begin(), head.warnings.end());
    std::vector<std::string> repeated;
    const PartReader* other = nullptr;
    for (const PartHead::Unit& unit : head.units) {
      const auto [first, is_new] = measured.try_emplace(KeyOf(unit.run), part.get());
      turns.emplace(KeyOf(unit.run), Agenda::Turn{part.get(), is_new});
      if (is_new) continue;
      repeated.push_back(Format("({})", unit.run.ToString()));
      other = first->second;
    }
    if (other == nullptr) continue;
    agenda.gaps.push_back(
        Format("{}: measured {} again, after {}; if the nodes share that folder, leave --node-local out", part->name(),
               Listed(repeated), other->name()));
  }
  for (const auto& [key, turn] : turns) agenda.turns.push_back(turn);
  NoteUnmeasured(plan, measured, agenda);
  return agenda;
}

}  // namespace

Agenda MakeAgenda(const RollCall& roll) {
  const PartHead& first = roll.parts[0]->head();
  if (first.job.node_local) return AgendaOfNodes(roll);
  Agenda agenda{.gaps = first.gaps, .warnings = first.warnings, .all_ranks = first.all_ranks};
  std::map<uint64_t, PartReader*> by_order;
  for (const auto& part : roll.parts) {
    for (const PartHead::Unit& unit : part->head().units) {
      if (!by_order.emplace(unit.order, part.get()).second)
        Fail("{}: holds a run of {} too; run both parts again", part->name(), by_order[unit.order]->name());
    }
  }
  if (roll.gaps.empty() && by_order.size() != first.unit_count) {
    Fail("{}: is one of parts that hold {} of {}; run them all again", roll.parts[0]->name(), by_order.size(),
         Counted(first.unit_count, "run"));
  }
  for (const auto& [order, part] : by_order) agenda.turns.push_back({part});
  return agenda;
}

}  // namespace opdiff
