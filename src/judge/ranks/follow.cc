#include "judge/ranks/follow.h"

#include <algorithm>
#include <deque>
#include <unordered_set>

#include "judge/ranks/trace.h"

namespace opdiff {
namespace {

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

}  // namespace

std::vector<Reach> FollowFaults(Step& step, const std::vector<Link>& links) { return Follower(step, links).Settle(); }

std::string WayOf(const RankState& member, const Arrival& arrival) {
  const Link::End& at = arrival.at;
  return at.name != kNoIndex ? NameList::At(member.trace->names, at.name) : at.candidate->finding->tensor;
}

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

}  // namespace opdiff
