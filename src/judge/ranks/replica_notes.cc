#include "judge/ranks/replica_notes.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "diagnose/rounding.h"
#include "judge/limits.h"
#include "judge/ranks/print.h"
#include "run/entry_name.h"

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
  if (difference.kind != Difference::Kind::kIdentical && difference.kind != Difference::Kind::kNumeric) return;
  const uint64_t key = Mix(Mix(place, static_cast<uint64_t>(kind)), GoldenHash(pair, difference));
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
  if (!(difference.metrics != nullptr ? MeasureElements(value, *difference.metrics, replica)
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

}  // namespace opdiff
