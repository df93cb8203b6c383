#include "judge/ranks/across.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "base/format.h"
#include "base/text.h"
#include "judge/ranks/follow.h"
#include "judge/ranks/replicas.h"

namespace opdiff {
namespace {

using Status = Candidate::Status;
using Number = std::optional<int64_t>;

// Several ranks with other weights cannot have computed one tensor each for itself.
void NoteShared(Step& step) {
  std::map<uint64_t, std::vector<std::pair<uint64_t, Finding*>>> by_hash;
  for (RankState& member : step) {
    for (Candidate& candidate : member.candidates) {
      const bool hides = MayHideExchange(candidate) && candidate.finding->cause != Cause::kInputData;
      if (candidate.status == Status::kStands && hides && member.trace->exchanges.empty() && candidate.site.hash != 0)
        by_hash[candidate.site.hash].emplace_back(member.trace->weights, candidate.finding);
    }
  }
  for (const auto& item : by_hash) {
    const auto& holders = item.second;
    const bool shared = std::ranges::any_of(holders, [&](const auto& one) { return one.first != holders[0].first; });
    for (const auto& [weights, finding] : holders) finding->others.shared = shared;
  }
}

class RankJudge {
 public:
  explicit RankJudge(std::vector<int64_t> world) : world_(std::move(world)) {}

  void AddStep(Step& step) {
    for (RankState& member : step) member.carried = carried_[member.rank()];
    replicas_.Judge(step);
    if (const RankTrace& trace = *step[0].trace; step.size() > 1 && trace.weights_left_out > 0) {
      result_.gaps.push_back(Format(
          "{}: has {} too many to hold against the other ranks' copies; compare the model in pieces, with --include",
          trace.run.ToString(), Counted(trace.weights_left_out, "weight")));
    }
    std::vector<Link> links;
    const auto troubled = [](const RankState& member) {
      return !member.candidates.empty() || member.carried != nullptr;
    };
    if (std::ranges::any_of(step, troubled)) {
      LinkExchanges(step, world_, links);
      LinkOccurrences(step, links);
      LinkWeights(step, links);
    }
    const std::vector<Reach> reaches = FollowFaults(step, links);
    NoteShared(step);
    NoteUnseen(step);
    NoteSpread(step, reaches);
    const size_t first = standing_.size();
    for (size_t member = 0; member < step.size(); ++member) Close(step[member], reaches[member]);
    if (step.size() > 1) std::ranges::stable_sort(std::span(standing_).subspan(first), {}, &Standing::order);
  }

  // `others` are the findings of runs that are not ranks.
  AcrossRanks Finish(const std::vector<Finding*>& others) && {
    std::vector<Finding>& findings = result_.findings;
    for (const Standing& standing : standing_) {
      Finding& finding = findings.emplace_back(std::move(*standing.finding));
      SortRanks(finding.others.unseen);
      for (Spread& spread : finding.others.spread) SortRanks(spread.ranks);
    }
    for (Finding* finding : others) findings.push_back(std::move(*finding));
    if (!standing_.empty()) std::ranges::stable_sort(findings, {}, [](const Finding& one) { return one.run.step; });
    if (carried_.size() < 2) result_.map = {};
    TrimMap(result_.map);
    return std::move(result_);
  }

 private:
  struct Standing {
    Finding* finding;
    std::pair<bool, uint32_t> order;  // Whether another rank's fault had arrived before it; then its operator.
  };

  // Without records of its communications, any rank may have fed this one.
  void NoteUnseen(Step& step) const {
    std::vector<int64_t> absent;
    for (const int64_t rank : world_) {
      if (!std::ranges::binary_search(step, rank, {}, &RankState::rank)) absent.push_back(rank);
    }
    for (RankState& member : step) {
      for (Candidate& candidate : member.candidates) {
        const Finding& finding = *candidate.finding;
        const bool trained = finding.cause == Cause::kWeight && finding.run.step > 0;
        const bool hides = member.trace->exchanges.empty() && MayHideExchange(candidate) && candidate.site.floats &&
                           (candidate.LacksOwnEvidence() || !finding.module.empty());
        if (candidate.status != Status::kStands || !(trained || hides)) continue;
        candidate.finding->others.unseen = absent;
        break;  // A wrong checkpoint has thousands of candidates on each rank.
      }
    }
  }

  // In the order in which the fault travels, as far as the ranks' operators tell: a rank comes after the one that
  // passed it on.
  static void NoteSpread(const Step& step, const std::vector<Reach>& reaches) {
    std::vector<size_t> hops(step.size());
    std::vector<size_t> order;
    const auto giver = [&](size_t member) {
      return static_cast<size_t>(std::ranges::lower_bound(step, reaches[member].arrival->from, {}, &RankState::rank) -
                                 step.begin());
    };
    for (size_t member = 0; member < step.size(); ++member) {
      if (reaches[member].arrival) order.push_back(member);
      for (size_t at = member; reaches[at].arrival && hops[member] < step.size(); at = giver(at)) ++hops[member];
    }
    std::ranges::stable_sort(order, {}, [&](size_t member) { return hops[member]; });
    for (const size_t member : order) {
      const Arrival& arrival = *reaches[member].arrival;
      const RankState& reached = step[member];
      AddSpread({reached.trace->run.step, {reached.rank()}, WayOf(reached, arrival), arrival.at.name != kNoIndex},
                arrival.fault->others.spread);
    }
  }

  void Close(RankState& member, const Reach& reach) {
    carried_[member.rank()] = reach.fault;
    result_.map.rows.push_back(MapRow(member, reach));
    std::set<uint32_t> inheriting;
    std::vector<Revision> revisions;
    for (const Candidate& candidate : member.candidates) {
      const Finding& finding = *candidate.finding;
      const State before = candidate.site.provisional ? State::kRounding : State::kFaulty;
      const State after = candidate.status == Status::kStands     ? State::kFaulty
                          : candidate.status == Status::kInherits ? State::kInherited
                                                                  : State::kRounding;
      if (after != before) revisions.push_back({finding.run, finding.pair, finding.tensor, after});
      if (after == State::kInherited) inheriting.insert(candidate.site.op);
      if (after == State::kRounding && before == State::kFaulty) NoteUnjudged(finding);
      if (after == State::kFaulty)
        standing_.push_back(
            {candidate.finding, {reach.arrival && reach.arrival->at.moment < candidate.moment(), candidate.site.op}});
    }
    result_.inheriting += inheriting.size();
    std::ranges::sort(revisions, {}, &Revision::pair);
    std::ranges::move(revisions, std::back_inserter(result_.revisions));
  }

  void NoteUnjudged(const Finding& finding) {
    if (!result_.gaps.empty()) return;
    result_.gaps.push_back(
        Format("{} ({}) is far off because another rank sent it so, where it passed as rounding, and that hides any "
               "fault after it; compare that stage alone, on the golden's input",
               finding.tensor, finding.run.ToString()));
  }

  std::vector<int64_t> world_;
  ReplicaJudge replicas_;
  std::map<int64_t, Finding*> carried_;  // By rank.
  std::vector<Standing> standing_;
  AcrossRanks result_;
};

// The findings of a run come in the order of its sites.
bool AddCandidate(Finding& finding, RankState& member) {
  const std::vector<FindingSite>& sites = member.trace->sites;
  const size_t next = member.candidates.size();
  if (next >= sites.size() || sites[next].pair != finding.pair) return false;
  member.candidates.push_back({.finding = &finding, .site = sites[next], .proven = finding.replay.has_value()});
  return true;
}

}  // namespace

void SortRanks(std::vector<int64_t>& ranks) {
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
}

std::vector<int64_t> RanksOf(const Finding& finding) {
  std::vector<int64_t> ranks;
  if (finding.run.rank) ranks.push_back(*finding.run.rank);
  for (const Place& place : finding.places) {
    if (place.run.rank) ranks.push_back(*place.run.rank);
  }
  SortRanks(ranks);
  return ranks;
}

void AddSpread(const Spread& more, std::vector<Spread>& spread) {
  const auto same = std::ranges::find_if(
      spread, [&](const Spread& known) { return known.step == more.step && known.through == more.through; });
  if (same == spread.end()) return spread.push_back(more);
  same->ranks.insert(same->ranks.end(), more.ranks.begin(), more.ranks.end());
}

AcrossRanks JudgeAcrossRanks(std::vector<RankTrace> traces, std::vector<Finding> findings,
                             const std::vector<int64_t>& all_ranks) {
  std::erase_if(traces, [](const RankTrace& trace) { return trace.ops == 0 || !trace.run.rank; });
  std::vector<int64_t> world = all_ranks;
  std::map<std::pair<Number, Number>, RankState> members;  // By step and rank.
  for (const RankTrace& trace : traces) {
    members.try_emplace({trace.run.step, trace.run.rank}, RankState{.trace = &trace});
    world.push_back(*trace.run.rank);
  }
  SortRanks(world);
  std::vector<Finding*> others;
  for (Finding& finding : findings) {
    const auto member = members.find({finding.run.step, finding.run.rank});
    if (member == members.end() || !AddCandidate(finding, member->second)) others.push_back(&finding);
  }
  RankJudge judge(std::move(world));
  for (auto at = members.begin(); at != members.end();) {
    Step step;
    for (const Number number = at->first.first; at != members.end() && at->first.first == number; ++at)
      step.push_back(std::move(at->second));
    judge.AddStep(step);
  }
  return std::move(judge).Finish(others);
}

}  // namespace opdiff
