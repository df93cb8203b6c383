#include "compare/plan.h"

#include <algorithm>
#include <map>

#include "base/format.h"
#include "base/text.h"
#include "shard/side.h"

namespace opdiff {
namespace {

using Number = std::optional<int64_t>;
using Places = std::vector<RunPlace>;
using Groups = std::map<Number, Places>;

// Steps, or the ranks of one step.
struct Level {
  std::string_view noun;
  Number RunId::*number;
  bool Source::*listed;
};
constexpr Level kSteps = {"step", &RunId::step, &Source::lists_steps};
constexpr Level kRanks = {"rank", &RunId::rank, &Source::lists_ranks};

Groups GroupBy(const Level& level, const Places& places) {
  Groups groups;
  for (const RunPlace& place : places) groups[place.id.*level.number].push_back(place);
  return groups;
}

std::string Names(const Level& level, const Groups& groups) {
  std::vector<std::string> names;
  for (const auto& [number, places] : groups) {
    names.push_back(number ? Format("{} {}", level.noun, *number) : Format("a run with no {} number", level.noun));
  }
  return Listed(names, 8);
}

void NoteUnpaired(const Level& level, const Source& has, const Source& lacks, const Groups& left, Plan& plan) {
  if (left.empty()) return;
  const Number step = left.begin()->second.front().id.step;
  const std::string where = &level == &kRanks && has.lists_steps && step ? Format(" of step {}", *step) : "";
  plan.gaps.push_back(Format("{}: has {}{}, which {} lacks; copy what is missing, or give a {} that both runs have",
                             has.path.native(), Names(level, left), where, lacks.path.native(), level.noun));
}

// One path named its number, and the other side's only run merely happens to be there.
void WarnOfOtherNumber(const Level& level, const Groups& target, const Groups& golden, Plan& plan) {
  if (!target.begin()->first || !golden.begin()->first || target.begin()->first == golden.begin()->first) return;
  const std::string warning =
      Format("the target's {} is compared with the golden's {}; if that is meant, give both {} folders",
             Names(level, target), Names(level, golden), level.noun);
  AddMessages({warning}, plan.warnings);
}

std::vector<std::pair<Places, Places>> PairLevel(const Level& level, const Places& target_places,
                                                 const Places& golden_places, Plan& plan) {
  Groups target = GroupBy(level, target_places);
  Groups golden = GroupBy(level, golden_places);
  const bool target_chosen = !(plan.target.*level.listed);
  const bool golden_chosen = !(plan.golden.*level.listed);
  if (target.size() == 1 && golden.size() == 1 &&
      (target_chosen || golden_chosen || !target.begin()->first || !golden.begin()->first)) {
    if (target_chosen != golden_chosen) WarnOfOtherNumber(level, target, golden, plan);
    return {{target_places, golden_places}};
  }
  std::vector<std::pair<Places, Places>> pairs;
  for (auto it = target.begin(); it != target.end();) {
    auto partner = golden.extract(it->first);
    if (partner) pairs.emplace_back(std::move(it->second), std::move(partner.mapped()));
    it = partner ? target.erase(it) : std::next(it);
  }
  NoteUnpaired(level, plan.target, plan.golden, target, plan);
  // One who names a single run of the target has not asked about the golden's others.
  if (!target_chosen || pairs.empty()) NoteUnpaired(level, plan.golden, plan.target, golden, plan);
  return pairs;
}

bool Within(Number number, const Ranges::value_type& range) {
  return number.value_or(0) >= range.first && number.value_or(0) <= range.second;
}

// Drops the runs that were not asked for. A path that chooses its own step or rank is left alone.
void Keep(const Level& level, const Ranges& ranges, Source& source, std::vector<std::string>& gaps) {
  if (ranges.empty() || !(source.*level.listed)) return;
  const Groups present = GroupBy(level, source.runs);
  std::erase_if(source.runs, [&](const RunPlace& place) { return !IsAmong(place.id.*level.number, ranges); });
  for (const auto& range : ranges) {
    if (std::any_of(present.begin(), present.end(), [&](const auto& group) { return Within(group.first, range); }))
      continue;
    gaps.push_back(Format("{}: has no {} {}{}, only {}; check --{}s", source.path.native(), level.noun, range.first,
                          range.second > range.first ? Format(" to {}", range.second) : "", Names(level, present),
                          level.noun));
  }
  if (source.runs.empty()) throw Error(gaps.back());
}

bool IsOfGraph(const Source& source) { return source.traits.naming == Naming::kGraphNodes; }

void RefuseOtherThanOutputs(const Source& dumps, const Source& other) {
  if (!IsOfGraph(dumps) || IsOfGraph(other) || other.traits.may_be_node_outputs) return;
  Fail(
      "{}: cannot be compared with the Ascend dumps in {}; give other such dumps, or a folder of files named "
      "<operator>.<output>.<timestamp>.npy",
      other.path.native(), dumps.path.native());
}

// A model's outputs have no step and no rank, so they serve the last step of every device.
void PairWithModel(Plan& plan) {
  for (const auto& [rank, places] : GroupBy(kRanks, plan.target.runs)) {
    plan.pairs.push_back({places.back(), plan.golden.runs.front()});
    if (places.size() == 1) continue;
    plan.warnings.push_back(
        Format("{}: holds {} and the golden one, so only {} is compared; choose another with --steps",
               plan.target.path.native(), Counted(places.size(), "step"), places.back().id.ToString()));
  }
}

using Steps = std::vector<std::pair<Places, Places>>;

// Throws Error if it cannot be read in full.
Run ReadBriefly(const Source& source, const RunPlace& place) {
  WorkerPool pool(1);
  Run run = source.reader->Read(place, {.call_sites = false, .parents = false}, pool, nullptr);
  if (!run.gaps.empty()) throw Error(run.gaps[0]);
  return run;
}

bool AreAllRanks(const Places& places) {
  int64_t next = 0;
  return std::ranges::all_of(places, [&](const RunPlace& place) { return place.id.rank == next++; });
}

bool LaidOutDifferently(const Plan& plan, const Places& target, const Places& golden) {
  try {
    if (target.size() == golden.size()) {
      return target.size() > 1 && AreAllRanks(target) && AreAllRanks(golden) &&
             shard::LaidOutDifferently([&](size_t rank) { return ReadBriefly(plan.target, target[rank]); },
                                       [&](size_t rank) { return ReadBriefly(plan.golden, golden[rank]); },
                                       target.size());
    }
    // Two ranks of one number do the same work if the layouts are the same, however many others are missing.
    const auto rank = [](const RunPlace& place) { return place.id.rank; };
    const auto shared = std::ranges::find_first_of(target, golden, {}, rank, rank);
    const RunPlace& own = shared == target.end() ? target[0] : *shared;
    const RunPlace& other = shared == target.end() ? golden[0] : *std::ranges::find(golden, own.id.rank, rank);
    return shard::LaidOutDifferently(ReadBriefly(plan.target, own), ReadBriefly(plan.golden, other));
  } catch (const Error&) {
    return false;  // Comparing reads it again, and reports it.
  }
}

// It holds for all steps, so that one which has lost a rank is not taken for another layout.
bool JoinsRanks(const Plan& plan, const Steps& steps) {
  if (!plan.sharding || IsOfGraph(plan.target) || IsOfGraph(plan.golden)) return false;
  const ShardSettings& stated = *plan.sharding;
  if (stated.target && stated.golden) return WidthsText(*stated.target) != WidthsText(*stated.golden);
  if (stated.target || stated.golden) return true;
  const auto unequal =
      std::ranges::find_if(steps, [](const auto& step) { return step.first.size() != step.second.size(); });
  const auto telling = unequal == steps.end() ? steps.begin() : unequal;
  return telling != steps.end() && LaidOutDifferently(plan, telling->first, telling->second);
}

// Some of a sharded run's ranks would pass for a whole run of other shapes.
void RefuseSomeShards(const Source& source, const Ranges& ranks) {
  Groups dropped = GroupBy(kRanks, source.runs);
  std::erase_if(dropped, [&](const auto& group) { return IsAmong(group.first, ranks); });
  if (!source.lists_ranks || dropped.empty()) return;
  Fail(
      "{}: --ranks leaves out {}, but the two runs are laid out differently, so all their ranks must be joined; "
      "drop --ranks",
      source.path.native(), Names(kRanks, dropped));
}

void KeepRanks(const Ranges& ranks, Plan& plan) {
  if (ranks.empty()) return;
  Plan unfiltered = plan;
  if (!JoinsRanks(plan, PairLevel(kSteps, plan.target.runs, plan.golden.runs, unfiltered))) {
    for (Source* source : {&plan.target, &plan.golden}) Keep(kRanks, ranks, *source, plan.gaps);
    return;
  }
  RefuseSomeShards(plan.target, ranks);
  RefuseSomeShards(plan.golden, ranks);
  // The side with fewer ranks lacks none.
  Keep(kRanks, ranks, plan.target.runs.size() >= plan.golden.runs.size() ? plan.target : plan.golden, plan.gaps);
}

void PairRanks(const Steps& steps, Plan& plan) {
  const bool joins = JoinsRanks(plan, steps);
  if (!joins && plan.sharding && !plan.sharding->rules.empty()) {
    plan.warnings.emplace_back(
        "shards in the settings file has no effect, as rank is compared with rank; if the layouts differ, state them "
        "under layouts");
  }
  for (const auto& [target, golden] : steps) {
    if (joins) {
      PlacePair& pair = plan.pairs.emplace_back(PlacePair{target[0], golden[0], target, golden});
      pair.target.id.rank.reset();
      continue;
    }
    for (const auto& [target_rank, golden_rank] : PairLevel(kRanks, target, golden, plan))
      plan.pairs.push_back({target_rank.front(), golden_rank.front()});
  }
}

}  // namespace

Plan MakePlan(const Path& target, const Path& golden, const RunFilter& filter) {
  Source target_source = FindRuns(target);  // Its mistakes are named first.
  return MakePlan(std::move(target_source), FindRuns(golden), filter);
}

Plan MakePlan(Source target, Source golden, const RunFilter& filter, std::optional<ShardSettings> sharding) {
  Plan plan{.target = std::move(target), .golden = std::move(golden), .sharding = std::move(sharding)};
  for (const Source* source : {&plan.target, &plan.golden}) {
    if (!source->refusal.empty()) throw Error(source->refusal);
  }
  RefuseOtherThanOutputs(plan.target, plan.golden);
  RefuseOtherThanOutputs(plan.golden, plan.target);
  plan.warnings = plan.target.warnings;
  for (const Source* source : {&plan.target, &plan.golden}) AddMessages(source->gaps, plan.gaps);
  for (Source* source : {&plan.target, &plan.golden}) Keep(kSteps, filter.steps, *source, plan.gaps);
  KeepRanks(filter.ranks, plan);
  for (const auto& [level, ranges] : {std::pair(&kSteps, &filter.steps), std::pair(&kRanks, &filter.ranks)}) {
    if (!ranges->empty() && !(plan.target.*level->listed) && !(plan.golden.*level->listed)) {
      plan.warnings.push_back(Format("--{0}s has no effect, as neither path holds {0} folders", level->noun));
    }
  }
  plan.warnings.insert(plan.warnings.end(), plan.golden.warnings.begin(), plan.golden.warnings.end());
  if (IsOfGraph(plan.target) && plan.golden.traits.may_be_node_outputs) {
    PairWithModel(plan);
  } else {
    PairRanks(PairLevel(kSteps, plan.target.runs, plan.golden.runs, plan), plan);
  }
  if (plan.pairs.empty()) {
    const Level& level = plan.target.runs[0].id.step == plan.golden.runs[0].id.step ||
                                 !(plan.target.lists_steps || plan.golden.lists_steps)
                             ? kRanks
                             : kSteps;
    Fail("{}: has {}, but {} has {}; to compare two with different numbers, give their own folders",
         plan.target.path.native(), Names(level, GroupBy(level, plan.target.runs)), plan.golden.path.native(),
         Names(level, GroupBy(level, plan.golden.runs)));
  }
  std::error_code ignored;
  if (std::filesystem::equivalent(plan.pairs[0].target.path, plan.pairs[0].golden.path, ignored)) {
    plan.warnings.push_back(
        Format("{}: is both the target and the golden; check the two paths", plan.target.path.native()));
  }
  return plan;
}

Plan MakePlanOfOne(const Source& source, const RunFilter& filter) {
  if (!source.refusal.empty()) throw Error(source.refusal);
  Plan plan{.target = source, .gaps = source.gaps, .warnings = source.warnings};
  Keep(kSteps, filter.steps, plan.target, plan.gaps);
  Keep(kRanks, filter.ranks, plan.target, plan.gaps);
  for (const RunPlace& place : plan.target.runs) plan.pairs.push_back({place, place});
  return plan;
}

bool IsAmong(std::optional<int64_t> number, const Ranges& ranges) {
  return std::ranges::any_of(ranges, [&](const auto& range) { return Within(number, range); });
}

}  // namespace opdiff
