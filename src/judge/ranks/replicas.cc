#include "judge/ranks/replicas.h"

#include <algorithm>
#include <cmath>

#include "judge/limits.h"
#include "judge/ranks/names.h"
#include "run/entry_name.h"

namespace opdiff {
namespace {

using Holder = ReplicaJudge::Holder;

constexpr size_t kPlacesKept = 1000;

// Each measure moves by no more than the tensor does.
double Distance(const Replica& a, const Replica& b) {
  return std::max({std::abs(a.norm - b.norm), std::abs(a.high - b.high), std::abs(a.low - b.low)});
}

// Ranks that have the same data compute a shared weight's gradient each for itself, and a kernel that is not
// deterministic then moves them apart.
bool Recomputed(const Holder& a, const Holder& b) {
  const ReplicaKind kind = a.replica->kind;
  const bool trained = kind == ReplicaKind::kWeight && a.member->trace->run.step > 0;
  return (trained || kind == ReplicaKind::kGradient) && a.member->trace->data == b.member->trace->data;
}

bool Same(const Holder& one, const Holder& other) {
  const Replica& a = *one.replica;
  const Replica& b = *other.replica;
  if (Recomputed(one, other)) {
    return a.kind == ReplicaKind::kGradient || Agree(a, b) ||
           std::max(a.error, b.error) <= limits::kSeveralOperators * std::min(a.error, b.error) + a.rounding;
  }
  if (a.kind == ReplicaKind::kReduced || a.kind == ReplicaKind::kGradient) return Agree(a, b);
  // A copy is exact. Of statistics the extremes are too, unless the golden's are too coarse to tell shards apart.
  if (a.checksum != 0 && b.checksum != 0) return a.checksum == b.checksum;
  if (!one.member->trace->from_statistics) return Distance(a, b) <= limits::kReplicaResolution * std::max(1.0F, a.norm);
  return Agree(a, b) && (a.kind == ReplicaKind::kWeight || (a.high == b.high && a.low == b.low));
}

size_t CountSame(std::span<const Holder> holders, const Holder& one) {
  return static_cast<size_t>(std::ranges::count_if(holders, [&](const Holder& other) { return Same(one, other); }));
}

// Boyer and Moore's vote: it gives the majority, if there is one.
const Holder& Favourite(std::span<const Holder> holders) {
  const Holder* favourite = holders.data();
  size_t lead = 0;
  for (const Holder& holder : holders) {
    if (lead == 0) favourite = &holder;
    lead = Same(*favourite, holder) ? lead + 1 : lead - 1;
  }
  return *favourite;
}

bool IsWrong(const Holder& holder) { return opdiff::IsWrong(holder.replica->state); }

Candidate* CandidateOn(const Holder& holder) {
  std::vector<Candidate>& candidates = holder.member->candidates;
  const auto found = std::ranges::find_if(
      candidates, [&](const Candidate& candidate) { return candidate.site.pair == holder.replica->pair; });
  return found == candidates.end() ? nullptr : &*found;
}

Finding FindingOn(const Holder& odd) {
  const RankTrace& trace = *odd.member->trace;
  const Replica& replica = *odd.replica;
  const std::string op = NameList::At(trace.names, replica.name - 1);
  const std::string tensor = NameList::At(trace.names, replica.name);
  const bool communicates = replica.kind >= ReplicaKind::kCopied;
  std::string label = tensor.substr(std::min(tensor.size(), op.size() + 1));
  std::ranges::replace(label, '.', ' ');
  if (label.starts_with("parameters ")) label.erase(9, 1);
  if (replica.kind == ReplicaKind::kGradient) label = "gradient " + label;
  return {.run = trace.run,
          .op = op,
          .tensor = tensor,
          .label = label,
          .cause = Cause::kReplica,
          .pattern = replica.kind == ReplicaKind::kWeight ? Pattern::kParameter : Pattern::kOther,
          .error = replica.error,
          .from_statistics = trace.from_statistics,
          .communicates = communicates,
          .at_gradient = replica.kind == ReplicaKind::kGradient,
          .module_path =
              replica.module == kNoIndex ? ModulePath(ParseEntryName(op)) : NameList::At(trace.names, replica.module),
          .pair = replica.pair};
}

}  // namespace

bool Agree(const Replica& a, const Replica& b) {
  return Distance(a, b) <= (limits::kReplicaResolution + std::max(a.rounding, b.rounding)) * std::max(1.0F, a.norm);
}

void ReplicaJudge::Judge(Step& step) {
  if (step.size() < 2) return;
  std::vector<Holder> holders;
  for (RankState& member : step) {
    for (const Replica& replica : member.trace->replicas) holders.push_back({&member, &replica});
  }
  std::ranges::stable_sort(holders, {}, [](const Holder& holder) { return holder.replica->key; });
  std::vector<std::span<const Holder>> disputed;
  for (size_t start = 0, end = 0; start < holders.size(); start = end) {
    while (end < holders.size() && holders[end].replica->key == holders[start].replica->key) ++end;
    const std::span<const Holder> alike(&holders[start], end - start);
    if (CountSame(alike, alike[0]) < alike.size()) disputed.push_back(alike);
  }
  // A rank is blamed for the first that strays.
  std::ranges::stable_sort(disputed, {}, [](std::span<const Holder> alike) { return alike[0].replica->op; });
  for (const std::span<const Holder> alike : disputed) JudgeOne(alike);
}

void ReplicaJudge::JudgeOne(std::span<const Holder> holders) {
  const Holder* reference = &Favourite(holders);
  const bool by_majority = 2 * CountSame(holders, *reference) > holders.size();
  if (!by_majority)
    reference = &*std::ranges::min_element(holders, {}, [](const Holder& holder) { return holder.replica->error; });
  std::vector<Holder> agreeing;
  std::vector<Holder> odd;
  for (const Holder& holder : holders) (Same(*reference, holder) ? agreeing : odd).push_back(holder);
  // A communication leaves its ranks alike even after a fault. Nothing makes weights and gradients do so.
  const bool exchanged = reference->replica->kind >= ReplicaKind::kCopied;
  for (const Holder& holder : odd) {
    const bool after_fault = IsWrong(holder) || holder.member->carried != nullptr;
    const bool others_wrong = IsWrong(*reference) && !IsWrong(holder);
    if (CandidateOn(holder) != nullptr || (!others_wrong && (exchanged || !after_fault)))
      Blame(holder, *reference, agreeing, by_majority);
  }
  // Where all differ, a kernel that is wrong on all of them has been named.
  if (!by_majority && CandidateOn(*reference) != nullptr) named_.try_emplace(reference->member->rank(), nullptr);
}

void ReplicaJudge::Blame(const Holder& odd, const Holder& reference, std::span<const Holder> agreeing,
                         bool by_majority) {
  const Replica& replica = *odd.replica;
  const auto [named, is_first] = named_.try_emplace(odd.member->rank(), nullptr);
  Candidate* candidate = CandidateOn(odd);
  if (candidate == nullptr && !is_first) {
    if (named->second == nullptr || named->second->places.size() >= kPlacesKept) return;
    Finding again = FindingOn(odd);
    named->second->places.push_back({again.run, std::move(again.op), std::move(again.tensor)});
    return;
  }
  if (candidate == nullptr) {
    named->second = &findings_.emplace_back(FindingOn(odd));
    const FindingSite site{
        .pair = replica.pair, .op = replica.op, .output = replica.kind != ReplicaKind::kWeight, .provisional = true};
    candidate = &odd.member->candidates.emplace_back(Candidate{.finding = named->second, .site = site});
  }
  if (replica.kind >= ReplicaKind::kCopied) candidate->proven = true;
  // A wrong checkpoint has thousands of candidates on each rank.
  if (!is_first) return;
  OtherRanks& others = candidate->finding->others;
  for (const Holder& holder : agreeing) others.replicas.push_back(holder.member->rank());
  others.replica_error = Distance(replica, *reference.replica);
  others.by_majority = by_majority;
}

}  // namespace opdiff
