#include "diagnose/ranks/across.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "base/format.h"
#include "diagnose/ranks/rank_map.h"
#include "diagnose/ranks/replicas.h"
#include "diagnose/ranks/spread.h"

namespace opdiff {
namespace {

using Fate = Claim::Fate;
using Number = std::optional<int64_t>;

// Several ranks with other weights cannot have computed one tensor each for itself.
void NoteShared(Step& step) {
  std::map<uint64_t, std::vector<std::pair<uint64_t, Finding*>>> by_print;
  for (Member& member : step) {
    for (Claim& claim : member.claims) {
      const bool hides = MayHideExchange(claim) && claim.finding->cause != Cause::kInputData;
      if (claim.fate == Fate::kStands && hides && member.trace->exchanges.empty() && claim.symptom.print != 0)
        by_print[claim.symptom.print].emplace_back(member.trace->weights, claim.finding);
    }
  }
  for (const auto& item : by_print) {
    const auto& holders = item.second;
    const bool shared = std::ranges::any_of(holders, [&](const auto& one) { return one.first != holders[0].first; });
    for (const auto& [weights, finding] : holders) finding->others.shared = shared;
  }
}

class Inquiry {
 public:
  explicit Inquiry(std::vector<int64_t> world) : world_(std::move(world)) {}

  void AddStep(Step& step) {
    for (Member& member : step) member.carried = carried_[member.rank()];
    replicas_.Judge(step);
    std::vector<Link> links;
    const auto troubled = [](const Member& member) { return !member.claims.empty() || member.carried != nullptr; };
    if (std::ranges::any_of(step, troubled)) {
      LinkExchanges(step, world_, links);
      LinkSightings(step, links);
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
      if (!std::ranges::binary_search(step, rank, {}, &Member::rank)) absent.push_back(rank);
    }
    for (Member& member : step) {
      for (Claim& claim : member.claims) {
        const Finding& finding = *claim.finding;
        const bool trained = finding.cause == Cause::kWeight && finding.run.step > 0;
        const bool hides = member.trace->exchanges.empty() && MayHideExchange(claim) && claim.symptom.floats &&
                           (claim.Circumstantial() || !finding.module.empty());
        if (claim.fate != Fate::kStands || !(trained || hides)) continue;
        claim.finding->others.unseen = absent;
        break;  // A wrong checkpoint has thousands of claims on each rank.
      }
    }
  }

  // In the order in which the fault travels, as far as the ranks' operators tell: a rank comes after the one that
  // passed it on.
  static void NoteSpread(const Step& step, const std::vector<Reach>& reaches) {
    std::vector<size_t> hops(step.size());
    std::vector<size_t> order;
    const auto giver = [&](size_t member) {
      return static_cast<size_t>(std::ranges::lower_bound(step, reaches[member].arrival->from, {}, &Member::rank) -
                                 step.begin());
    };
    for (size_t member = 0; member < step.size(); ++member) {
      if (reaches[member].arrival) order.push_back(member);
      for (size_t at = member; reaches[at].arrival && hops[member] < step.size(); at = giver(at)) ++hops[member];
    }
    std::ranges::stable_sort(order, {}, [&](size_t member) { return hops[member]; });
    for (const size_t member : order) {
      const Arrival& arrival = *reaches[member].arrival;
      const Member& reached = step[member];
      AddSpread({reached.trace->run.step, {reached.rank()}, WayOf(reached, arrival), arrival.at.name != kNoIndex},
                arrival.fault->others.spread);
    }
  }

  void Close(Member& member, const Reach& reach) {
    carried_[member.rank()] = reach.fault;
    result_.map.rows.push_back(MapRow(member, reach));
    std::set<uint32_t> inheriting;
    std::vector<Revision> revisions;
    for (const Claim& claim : member.claims) {
      const Finding& finding = *claim.finding;
      const State before = claim.symptom.provisional ? State::kRounding : State::kFaulty;
      const State after = claim.fate == Fate::kStands     ? State::kFaulty
                          : claim.fate == Fate::kInherits ? State::kInherited
                                                          : State::kRounding;
      if (after != before) revisions.push_back({finding.run, finding.pair, finding.tensor, after});
      if (after == State::kInherited) inheriting.insert(claim.symptom.op);
      if (after == State::kRounding && before == State::kFaulty) NoteUnjudged(finding);
      if (after == State::kFaulty)
        standing_.push_back(
            {claim.finding, {reach.arrival && reach.arrival->at.moment < claim.moment(), claim.symptom.op}});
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

// The findings of a run come in the order of its symptoms.
bool AddClaim(Finding& finding, Member& member) {
  const std::vector<Symptom>& symptoms = member.trace->symptoms;
  const size_t next = member.claims.size();
  if (next >= symptoms.size() || symptoms[next].pair != finding.pair) return false;
  member.claims.push_back({.finding = &finding, .symptom = symptoms[next], .proven = finding.replay.has_value()});
  return true;
}

}  // namespace

AcrossRanks BlameAcrossRanks(std::vector<RankTrace> traces, std::vector<Finding> findings,
                             const std::vector<int64_t>& all_ranks) {
  std::erase_if(traces, [](const RankTrace& trace) { return trace.ops == 0 || !trace.run.rank; });
  std::vector<int64_t> world = all_ranks;
  std::map<std::pair<Number, Number>, Member> members;  // By step and rank.
  for (const RankTrace& trace : traces) {
    members.try_emplace({trace.run.step, trace.run.rank}, Member{.trace = &trace});
    world.push_back(*trace.run.rank);
  }
  SortRanks(world);
  std::vector<Finding*> others;
  for (Finding& finding : findings) {
    const auto member = members.find({finding.run.step, finding.run.rank});
    if (member == members.end() || !AddClaim(finding, member->second)) others.push_back(&finding);
  }
  Inquiry inquiry(std::move(world));
  for (auto at = members.begin(); at != members.end();) {
    Step step;
    for (const Number number = at->first.first; at != members.end() && at->first.first == number; ++at)
      step.push_back(std::move(at->second));
    inquiry.AddStep(step);
  }
  return std::move(inquiry).Finish(others);
}

}  // namespace opdiff
