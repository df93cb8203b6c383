#include "judge/ranks/replicas.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include "diagnose/difference.h"
#include "diagnose/findings.h"
#include "judge/limits.h"
#include "judge/ranks/trace.h"
#include "run/operators.h"

namespace opdiff {
namespace {

// In one run: so many weights and gradients, and as many results of communications.
constexpr size_t kReplicasKept = 16384;
// Smaller tensors are equal on two ranks by chance.
constexpr uint64_t kFewestElements = 8;

// Roundings that go either way cancel in a norm, as far as many elements carry it.
bool MeasureElements(const Value& value, const Metrics& metrics, Replica& replica) {
  if (!(metrics.golden_norm > 0)) return false;
  replica.norm = static_cast<float>(metrics.target_norm / metrics.golden_norm);
  replica.high = replica.error;
  replica.rounding = static_cast<float>(limits::kSeveralOperators * Floor(value.dtype()) * metrics.golden_magnitude /
                                        metrics.golden_norm);
  return true;
}

// A statistic is itself rounded to its tensor's type, and a float32 norm is a long float32 sum.
bool MeasureStatistics(const ValuePair& pair, Replica& replica) {
  const auto of = [](const Value* value, Statistic which) { return value->statistics[which].Number().value_or(0); };
  const double largest = LargestMagnitude(*pair.golden);
  const double norm = of(pair.golden, kNorm);
  if (!(largest > 0) || !std::isfinite(largest + norm + of(pair.target, kNorm))) return false;
  replica.norm = static_cast<float>(norm > 0 ? of(pair.target, kNorm) / norm : 0);
  replica.high = static_cast<float>(of(pair.target, kMax) / largest);
  replica.low = static_cast<float>(of(pair.target, kMin) / largest);
  replica.rounding = static_cast<float>(
      std::max(limits::kNarrowFloor, 2.5 * std::max(Floor(pair.target->dtype()), Floor(pair.golden->dtype()))));
  if (!pair.target->checksum.empty() && !pair.golden->checksum.empty())
    replica.checksum = static_cast<uint32_t>(Mix(0, pair.target->checksum));
  return true;
}

// Without a golden there is no size to go by, so the norm is taken by its logarithm. Copies have equal statistics.
bool MeasureAlone(const Value& value, Replica& replica) {
  const auto of = [&](Statistic which) { return value.statistics[which].Number().value_or(0); };
  const double largest = LargestMagnitude(value);
  if (!value.HasStatistics() || !std::isfinite(of(kMax) + of(kMin) + of(kNorm))) return false;
  replica.norm = static_cast<float>(of(kNorm) > 0 ? std::log(of(kNorm)) : -1000);
  replica.high = static_cast<float>(largest > 0 ? of(kMax) / largest : 0);
  replica.low = static_cast<float>(largest > 0 ? of(kMin) / largest : 0);
  replica.rounding = static_cast<float>(std::max(limits::kNarrowFloor, 2.5 * Floor(value.dtype())));
  uint64_t hash = Mix(value.elements(), value.checksum);
  for (const Statistic which : {kMax, kMin}) hash = Mix(hash, std::bit_cast<uint64_t>(of(which)));
  replica.checksum = static_cast<uint32_t>(hash) | 1;
  return true;
}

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
  if (a.checksum != 0 && b.checksum != 0) return a.checksum == b.checksum && (!one.member->trace->alone || Agree(a, b));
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
  return MakeFinding({.run = trace.run,
                      .op = NameList::At(trace.names, replica.name - 1),
                      .tensor = NameList::At(trace.names, replica.name),
                      .module_path = replica.module == kNoIndex
                                         ? std::nullopt
                                         : std::optional(NameList::At(trace.names, replica.module)),
                      .pair = replica.pair,
                      .error = replica.error,
                      .from_statistics = trace.from_statistics,
                      .is_weight = replica.kind == ReplicaKind::kWeight,
                      .is_gradient = replica.kind == ReplicaKind::kGradient});
}

}  // namespace

ReplicaNotes::ReplicaNotes(const MeasuredRuns& runs, const Diagnosis& diagnosis, RankTrace& trace, NameList& names)
    : runs_(runs), diagnosis_(diagnosis), trace_(trace), names_(names) {
  has_parameters_ = std::ranges::any_of(runs.pairing.values, [](const ValuePair& pair) {
    return pair.target != nullptr && pair.target->role == Role::kParameter;
  });
}

void ReplicaNotes::AddWeights(const Operator& op) {
  if (has_parameters_ && op.kind == OpKind::kCall) return;
  const bool gradients = op.phase == Phase::kParameterGradient;
  for (const Value& value : op.values) {
    if (value.IsTensor() && value.elements() >= kFewestElements && (gradients || op.IsWeight(value)))
      Add(value, gradients ? ReplicaKind::kGradient : ReplicaKind::kWeight, Mix(Mix(0, op.stem), value.slot));
  }
}

void ReplicaNotes::AddCommunication(const Communication& communication, Route route, uint64_t place) {
  const std::string& api = communication.channel.api;
  const bool reduces = api.starts_with("allreduce");
  const bool copies =
      route == Route::kSend || route == Route::kReceive || api.starts_with("allgather") || api.starts_with("broadcast");
  if (!reduces && !copies) return;
  for (const Value* value : route == Route::kSend ? communication.sent : communication.received)
    Add(*value, reduces ? ReplicaKind::kReduced : ReplicaKind::kCopied, place++);
}

void ReplicaNotes::Add(const Value& value, ReplicaKind kind, uint64_t place) {
  const size_t index = runs_.pairing.IndexOf(value);
  const ValuePair& pair = runs_.pairing.values[index];
  const Difference difference = DifferenceOf(runs_.pairing, runs_.measurements, index);
  // Nothing in one run says whether its gradients were reduced yet, and experts are dealt out among the ranks.
  const bool is_own = kind == ReplicaKind::kGradient ||
                      (kind == ReplicaKind::kWeight && AmongExperts(runs_.target, runs_.target.OperatorOf(value)));
  if (trace_.alone ? is_own
                   : difference.kind != Difference::Kind::kIdentical && difference.kind != Difference::Kind::kNumeric)
    return;
  const uint64_t key =
      Mix(Mix(place, static_cast<uint64_t>(kind)), trace_.alone ? value.elements() : GoldenHash(pair, difference));
  if (!keys_.insert(key).second) return;
  if (kind == ReplicaKind::kWeight) trace_.weights = Mix(trace_.weights, key);
  if (kind == ReplicaKind::kGradient) gradients_ = Mix(gradients_, key);

  const Assessment& assessment = diagnosis_.values[index];
  size_t& count = counts_[kind >= ReplicaKind::kCopied ? 1 : 0];
  // The user's word stands for replicas too.
  const bool by_user = assessment.reason == Reason::kByUser || assessment.reason == Reason::kAfterIgnored ||
                       assessment.reason == Reason::kTolerance;
  if (by_user) return;
  // Only a trained weight may be further from the golden than its own rounding, and so hide that its copies differ.
  const bool trained = kind == ReplicaKind::kWeight && runs_.id.step > 0 && assessment.state == State::kRounding;
  trace_.weights_left_out += count >= kReplicasKept && trained ? 1 : 0;
  if (count >= kReplicasKept) return;
  Replica replica{.key = key,
                  .op = value.op,
                  .pair = static_cast<uint32_t>(index),
                  .error = static_cast<float>(difference.error),
                  .kind = kind,
                  .state = assessment.state};
  if (!(trace_.alone                    ? MeasureAlone(value, replica)
        : difference.metrics != nullptr ? MeasureElements(value, *difference.metrics, replica)
                                        : MeasureStatistics(pair, replica)))
    return;
  ++count;
  names_.Add(runs_.target.OperatorOf(value).name);
  replica.name = names_.Add(runs_.target.NameOf(value));
  if (const auto path = ModulePath(runs_.target, runs_.target.OperatorOf(value))) replica.module = names_.Add(*path);
  trace_.replicas.push_back(replica);
}

// One gradient's statistics are equal on two of many ranks by chance. Those that were reduced together have all equal.
void ReplicaNotes::Close() {
  for (Replica& replica : trace_.replicas) {
    if (replica.kind == ReplicaKind::kGradient) replica.key = Mix(replica.key, gradients_);
  }
}

bool Agree(const Replica& a, const Replica& b) {
  return Distance(a, b) <= (limits::kReplicaResolution + std::max(a.rounding, b.rounding)) * std::max(1.0F, a.norm);
}

void SortOutShards(std::vector<RankTrace>& traces) {
  const auto checksums = [](const RankTrace& trace) {
    std::map<uint64_t, uint32_t> by_key;
    for (const Replica& replica : trace.replicas) {
      if (replica.kind == ReplicaKind::kWeight) by_key.emplace(replica.key, replica.checksum);
    }
    return by_key;
  };
  std::vector<std::map<uint64_t, uint32_t>> groups;  // The weights of the first rank of each.
  std::map<std::optional<int64_t>, size_t> group_of;
  for (RankTrace& trace : traces) {
    if (!trace.alone) return;
    if (!group_of.contains(trace.run.rank)) {
      const std::map<uint64_t, uint32_t> own = checksums(trace);
      const auto alike = std::ranges::find_if(groups, [&](const std::map<uint64_t, uint32_t>& other) {
        const auto equal = std::ranges::count_if(own, [&](const auto& weight) {
          return other.contains(weight.first) && other.at(weight.first) == weight.second;
        });
        return static_cast<double>(equal) >= limits::kReplicatedShare * static_cast<double>(own.size());
      });
      group_of[trace.run.rank] = static_cast<size_t>(alike - groups.begin());
      if (alike == groups.end()) groups.push_back(own);
    }
    for (Replica& replica : trace.replicas) {
      if (replica.kind == ReplicaKind::kWeight) replica.key = Mix(replica.key, group_of[trace.run.rank]);
    }
  }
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
