#include "judge/ranks/across.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <unordered_set>
#include <vector>
#include "base/format.h"
#include "base/text.h"
#include "judge/ranks/links.h"
#include "judge/ranks/replicas.h"
#include "judge/ranks/trace.h"

namespace opdiff {
namespace {

// How an error first got to a rank from another.
struct Arrival {
  Finding* fault = nullptr;
  int64_t from = 0;
  Link::End at;
};

// What reached a rank in one step.
struct Reach {
  Finding* fault = nullptr;        // The first, be it the rank's own.
  std::optional<Arrival> arrival;  // Nothing if the rank had gone wrong before.
};

using Status = Candidate::Status;

constexpr uint64_t kNever = UINT64_MAX;

// From this moment on, a member works with what a fault left. A null fault is another rank's rounding.
struct Taint {
  uint32_t member;
  uint64_t moment;
  Finding* fault;
};

// Each link is followed at most twice, so the time is linear.
class Follower {
 public:
  Follower(Step& step, const std::vector<Link>& links)
      : step_(step), links_(links), ranks_(step.size()), reaches_(step.size()), fired_(links.size()) {
    for (uint32_t link = 0; link < links.size(); ++link) Index(link);
    for (Rank& rank : ranks_) std::ranges::stable_sort(rank.exits, {}, &Exit::moment);
  }

  // candidates that nothing can account for stand at once. The others wait for a fault to reach them, and those that
  // still wait at the end account only for each other.
  std::vector<Reach> Settle() && {
    for (uint32_t member = 0; member < step_.size(); ++member) {
      if (step_[member].carried != nullptr) Carry(member);
    }
    const std::vector<std::pair<uint32_t, Candidate*>> candidates = CandidatesInOrder();
    for (const auto& [member, candidate] : candidates) {
      if (candidate->status == Status::kOpen && !Awaits(member, *candidate))
        Decide(member, *candidate, Status::kStands);
    }
    for (const auto& [member, candidate] : candidates) {
      if (candidate->status == Status::kOpen && rounded_.contains(candidate))
        Decide(member, *candidate, Status::kRounding);
    }
    for (const auto& [member, candidate] : candidates) {
      if (candidate->status == Status::kOpen) Decide(member, *candidate, Status::kStands);
    }
    return std::move(reaches_);
  }

 private:
  struct Exit {
    uint64_t moment;
    uint32_t link;
    uint64_t group;
  };

  struct Rank {
    std::vector<Exit> exits;           // Those that no fault has taken.
    uint64_t first_sink = kNever;      // When something spoiled may first arrive.
    uint64_t tainted = kNever;         // When a fault first shows, or arrives.
    uint64_t accounted_from = kNever;  // After this, candidates without evidence of their own are settled.
  };

  struct Fired {
    int times = 0;
    uint64_t group = 0;  // That of the first source, whose sinks are left for another.
  };

  void Index(uint32_t index) {
    const Link& link = links_[index];
    const uint64_t group = link.sources[0].group;
    const bool one_group = std::ranges::all_of(link.sources, [&](const Link::End& end) { return end.group == group; });
    for (const Link::End& source : link.sources)
      ranks_[source.member].exits.push_back({source.moment, index, source.group});
    for (const Link::End& sink : link.sinks) {
      if (one_group && sink.group == group) continue;
      if (sink.candidate != nullptr) (link.sound ? rounded_ : awaiting_).insert(sink.candidate);
      if (!link.sound) ranks_[sink.member].first_sink = std::min(ranks_[sink.member].first_sink, sink.moment);
    }
  }

  std::vector<std::pair<uint32_t, Candidate*>> CandidatesInOrder() {
    std::vector<std::pair<uint32_t, Candidate*>> candidates;
    for (uint32_t member = 0; member < step_.size(); ++member) {
      for (Candidate& candidate : step_[member].candidates) candidates.emplace_back(member, &candidate);
    }
    std::ranges::stable_sort(candidates, {}, [](const auto& item) { return item.second->moment(); });
    return candidates;
  }

  bool Awaits(uint32_t member, const Candidate& candidate) const {
    if (candidate.proven) return false;
    return awaiting_.contains(&candidate) || rounded_.contains(&candidate) ||
           (candidate.LacksOwnEvidence() && candidate.moment() > ranks_[member].first_sink);
  }

  // What went wrong in an earlier step is in this step's weights, and in any input that it generated.
  void Carry(uint32_t member) {
    for (Candidate& candidate : step_[member].candidates) {
      const Cause cause = candidate.finding->cause;
      if (cause == Cause::kWeight || cause == Cause::kInputData) candidate.status = Status::kInherits;
      if (candidate.status == Status::kInherits) Account(member, candidate.moment(), Status::kInherits);
    }
    Follow({member, 0, step_[member].carried});
  }

  void Decide(uint32_t member, Candidate& candidate, Status status) {
    candidate.status = status;
    // A value that passed for now has spoiled nothing in its own run's eyes.
    if (candidate.site.provisional && status == Status::kRounding) return;
    if (candidate.site.provisional) Account(member, candidate.moment(), Status::kInherits);
    Follow({member, candidate.moment(), status == Status::kStands ? candidate.finding : nullptr});
  }

  void Account(uint32_t member, uint64_t moment, Status status) {
    if (moment >= ranks_[member].accounted_from) return;
    ranks_[member].accounted_from = moment;
    for (Candidate& candidate : step_[member].candidates) {
      if (candidate.status == Status::kOpen && candidate.LacksOwnEvidence() && candidate.moment() > moment)
        candidate.status = status;
    }
  }

  // Whether it is the earliest that the member knows.
  bool Note(const Taint& taint) {
    if (taint.fault == nullptr || taint.moment >= ranks_[taint.member].tainted) return false;
    ranks_[taint.member].tainted = taint.moment;
    reaches_[taint.member] = {.fault = taint.fault};
    return true;
  }

  void Follow(const Taint& start) {
    Note(start);
    for (pending_ = {start}; !pending_.empty(); pending_.pop_front()) {
      const Taint taint = pending_.front();
      std::vector<Exit>& exits = ranks_[taint.member].exits;
      const auto first = std::ranges::lower_bound(exits, taint.moment, {}, &Exit::moment);
      for (auto exit = first; exit != exits.end(); ++exit) Fire(*exit, taint);
      exits.erase(first, exits.end());
    }
  }

  void Fire(const Exit& exit, const Taint& taint) {
    Fired& fired = fired_[exit.link];
    if (fired.times == 2 || (fired.times == 1 && fired.group == exit.group)) return;
    if (++fired.times == 1) fired.group = exit.group;
    const Status status = taint.fault != nullptr ? Status::kInherits : Status::kRounding;
    for (const Link::End& sink : links_[exit.link].sinks) {
      if ((sink.group == fired.group) == (fired.times == 1)) continue;
      if (sink.candidate != nullptr && sink.candidate->status == Status::kOpen && !sink.candidate->proven)
        sink.candidate->status = status;
      Account(sink.member, sink.moment, status);
      const Taint passed{sink.member, sink.moment, taint.fault};
      if (Note(passed)) reaches_[sink.member].arrival = {taint.fault, step_[taint.member].rank(), sink};
      const std::vector<Exit>& exits = ranks_[sink.member].exits;
      if (!exits.empty() && exits.back().moment >= sink.moment) pending_.push_back(passed);
    }
  }

  Step& step_;
  const std::vector<Link>& links_;
  std::vector<Rank> ranks_;
  std::vector<Reach> reaches_;
  std::vector<Fired> fired_;
  std::unordered_set<const Candidate*> awaiting_;  // They show what a spoiled link delivers.
  std::unordered_set<const Candidate*> rounded_;   // Likewise, a sound one.
  std::deque<Taint> pending_;
};

constexpr size_t kStepsKept = 8;
constexpr size_t kRowsKept = 4096;  // But always one step.
constexpr size_t kEventsKept = 8;   // In a row.

// Follows each fault along the links, and so settles every candidate. Gives an item for each member.
std::vector<Reach> FollowFaults(Step& step, const std::vector<Link>& links) { return Follower(step, links).Settle(); }

// The name of the communication, or else of the tensor in which the error shows.
std::string WayOf(const RankState& member, const Arrival& arrival) {
  const Link::End& at = arrival.at;
  return at.name != kNoIndex ? NameList::At(member.trace->names, at.name) : at.candidate->finding->tensor;
}

// The member's candidates must be settled.
RankMap::Row MapRow(const RankState& member, const Reach& reach) {
  const RankTrace& trace = *member.trace;
  RankMap::Row row{.run = trace.run, .ops = trace.ops, .cells = trace.cells};
  if (reach.arrival)
    row.events.push_back(
        {static_cast<uint32_t>(reach.arrival->at.moment / 2), WayOf(member, *reach.arrival), reach.arrival->from});
  for (const Candidate& candidate : member.candidates) {
    if (candidate.status != Candidate::Status::kStands) continue;
    row.cells.at(size_t{candidate.site.op} * row.cells.size() / row.ops).state = State::kFaulty;
    if (row.events.size() < kEventsKept) row.events.push_back({candidate.site.op, candidate.finding->op});
  }
  return row;
}

// Keeps as many whole steps as there is room for: that of the first fault, then later ones, then earlier ones.
void TrimMap(RankMap& map) {
  std::vector<RankMap::Row>& rows = map.rows;
  std::vector<size_t> starts;
  size_t faulty = SIZE_MAX;
  for (size_t row = 0; row < rows.size(); ++row) {
    if (row == 0 || rows[row].run.step != rows[row - 1].run.step) starts.push_back(row);
    if (!rows[row].events.empty()) faulty = std::min(faulty, starts.size() - 1);
  }
  const size_t steps = starts.size();
  if (steps == 0) return;
  starts.push_back(rows.size());
  size_t first = faulty == SIZE_MAX ? 0 : faulty;
  size_t end = first + 1;
  const auto fit = [&](size_t from, size_t to) {
    return to - from <= kStepsKept && starts[to] - starts[from] <= kRowsKept;
  };
  while (end < steps && fit(first, end + 1)) ++end;
  while (first > 0 && fit(first - 1, end)) --first;
  rows.resize(starts[end]);
  rows.erase(rows.begin(), rows.begin() + static_cast<ptrdiff_t>(starts[first]));
  map.steps_left_out += steps - (end - first);
}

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
    findings.reserve(standing_.size() + others.size());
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
