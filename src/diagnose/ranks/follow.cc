#include "diagnose/ranks/follow.h"

#include <algorithm>
#include <deque>
#include <unordered_set>

namespace opdiff {
namespace {

using Fate = Claim::Fate;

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

  // Claims that nothing can account for stand at once. The others wait for a fault to reach them, and those that still
  // wait at the end account only for each other.
  std::vector<Reach> Settle() && {
    for (uint32_t member = 0; member < step_.size(); ++member) {
      if (step_[member].carried != nullptr) Carry(member);
    }
    const std::vector<std::pair<uint32_t, Claim*>> claims = ClaimsInOrder();
    for (const auto& [member, claim] : claims) {
      if (claim->fate == Fate::kOpen && !Awaits(member, *claim)) Decide(member, *claim, Fate::kStands);
    }
    for (const auto& [member, claim] : claims) {
      if (claim->fate == Fate::kOpen && rounded_.contains(claim)) Decide(member, *claim, Fate::kRounding);
    }
    for (const auto& [member, claim] : claims) {
      if (claim->fate == Fate::kOpen) Decide(member, *claim, Fate::kStands);
    }
    return std::move(reaches_);
  }

 private:
  struct Exit {
    uint64_t moment;
    uint32_t link;
    uint64_t party;
  };

  struct Rank {
    std::vector<Exit> exits;           // Those that no fault has taken.
    uint64_t first_sink = kNever;      // When something spoiled may first arrive.
    uint64_t tainted = kNever;         // When a fault first shows, or arrives.
    uint64_t accounted_from = kNever;  // After this, circumstantial claims are settled.
  };

  struct Fired {
    int times = 0;
    uint64_t party = 0;  // That of the first source, whose sinks are left for another.
  };

  void Index(uint32_t index) {
    const Link& link = links_[index];
    const uint64_t party = link.sources[0].party;
    const bool one_party = std::ranges::all_of(link.sources, [&](const Link::End& end) { return end.party == party; });
    for (const Link::End& source : link.sources)
      ranks_[source.member].exits.push_back({source.moment, index, source.party});
    for (const Link::End& sink : link.sinks) {
      if (one_party && sink.party == party) continue;
      if (sink.claim != nullptr) (link.sound ? rounded_ : awaiting_).insert(sink.claim);
      if (!link.sound) ranks_[sink.member].first_sink = std::min(ranks_[sink.member].first_sink, sink.moment);
    }
  }

  std::vector<std::pair<uint32_t, Claim*>> ClaimsInOrder() {
    std::vector<std::pair<uint32_t, Claim*>> claims;
    for (uint32_t member = 0; member < step_.size(); ++member) {
      for (Claim& claim : step_[member].claims) claims.emplace_back(member, &claim);
    }
    std::ranges::stable_sort(claims, {}, [](const auto& item) { return item.second->moment(); });
    return claims;
  }

  bool Awaits(uint32_t member, const Claim& claim) const {
    if (claim.proven) return false;
    return awaiting_.contains(&claim) || rounded_.contains(&claim) ||
           (claim.Circumstantial() && claim.moment() > ranks_[member].first_sink);
  }

  // What went wrong in an earlier step is in this step's weights, and in any input that it generated.
  void Carry(uint32_t member) {
    for (Claim& claim : step_[member].claims) {
      const Cause cause = claim.finding->cause;
      if (cause == Cause::kWeight || cause == Cause::kInputData) claim.fate = Fate::kInherits;
      if (claim.fate == Fate::kInherits) Account(member, claim.moment(), Fate::kInherits);
    }
    Follow({member, 0, step_[member].carried});
  }

  void Decide(uint32_t member, Claim& claim, Fate fate) {
    claim.fate = fate;
    // A value that passed for now has spoiled nothing in its own run's eyes.
    if (claim.symptom.provisional && fate == Fate::kRounding) return;
    if (claim.symptom.provisional) Account(member, claim.moment(), Fate::kInherits);
    Follow({member, claim.moment(), fate == Fate::kStands ? claim.finding : nullptr});
  }

  void Account(uint32_t member, uint64_t moment, Fate fate) {
    if (moment >= ranks_[member].accounted_from) return;
    ranks_[member].accounted_from = moment;
    for (Claim& claim : step_[member].claims) {
      if (claim.fate == Fate::kOpen && claim.Circumstantial() && claim.moment() > moment) claim.fate = fate;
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
    if (fired.times == 2 || (fired.times == 1 && fired.party == exit.party)) return;
    if (++fired.times == 1) fired.party = exit.party;
    const Fate fate = taint.fault != nullptr ? Fate::kInherits : Fate::kRounding;
    for (const Link::End& sink : links_[exit.link].sinks) {
      if ((sink.party == fired.party) == (fired.times == 1)) continue;
      if (sink.claim != nullptr && sink.claim->fate == Fate::kOpen && !sink.claim->proven) sink.claim->fate = fate;
      Account(sink.member, sink.moment, fate);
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
  std::unordered_set<const Claim*> awaiting_;  // They show what a spoiled link delivers.
  std::unordered_set<const Claim*> rounded_;   // Likewise, a sound one.
  std::deque<Taint> pending_;
};

}  // namespace

std::vector<Reach> FollowFaults(Step& step, const std::vector<Link>& links) { return Follower(step, links).Settle(); }

}  // namespace opdiff
