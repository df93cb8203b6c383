#include "diagnose/evidence.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>

#include <bit>
#include "base/format.h"
#include "base/hash.h"
#include "base/text.h"
#include "diagnose/compiled.h"
#include "diagnose/diagnosis.h"
#include "diagnose/difference.h"
#include "diagnose/quantization.h"
#include "diagnose/replay/replayer.h"
#include "diagnose/replay/scores.h"
#include "opdiff/error.h"
#include "run/operators.h"
#include "run/saved.h"
#include "tensor/blocks.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

constexpr uint64_t kBlockElements = 16 << 10;

uint64_t CountOtherBits(const Tensor& target, const Tensor& golden) {
  if (target.dtype() != golden.dtype()) return target.elements();
  const size_t size = SizeOf(target.dtype());
  std::vector<std::byte> a(std::min(kBlockElements, target.elements()) * size);
  std::vector<std::byte> b(a.size());
  uint64_t differing = 0;
  for (uint64_t first = 0; first < target.elements(); first += kBlockElements) {
    const size_t count = std::min(kBlockElements, target.elements() - first);
    target.Read(first, count, a.data());
    golden.Read(first, count, b.data());
    if (std::memcmp(a.data(), b.data(), count * size) == 0) continue;
    for (size_t i = 0; i < count; ++i) differing += std::memcmp(&a[i * size], &b[i * size], size) != 0 ? 1 : 0;
  }
  return differing;
}

uint64_t CountNotClose(const Tensor& target, const Tensor& golden, double rtol, double atol) {
  const auto part = [](const Tensor& tensor, const std::vector<double>& numbers, size_t i, size_t which) {
    return IsComplex(tensor.dtype()) ? numbers[2 * i + which] : which == 0 ? numbers[i] : 0;
  };
  const auto modulus = [](double real, double imaginary) {
    return imaginary == 0 ? std::abs(real) : std::hypot(real, imaginary);
  };
  uint64_t outside = 0;
  ForEachBlock<double>(target, [&](uint64_t first, const std::vector<double>& t) {
    const size_t count = t.size() / (IsComplex(target.dtype()) ? 2 : 1);
    const std::vector<double> g = ReadNumbers<double>(golden, first, count);
    for (size_t i = 0; i < count; ++i) {
      if (BothMasks(part(target, t, i, 0), part(golden, g, i, 0))) continue;
      const double distance =
          modulus(part(target, t, i, 0) - part(golden, g, i, 0), part(target, t, i, 1) - part(golden, g, i, 1));
      outside += distance > atol + rtol * modulus(part(golden, g, i, 0), part(golden, g, i, 1)) ? 1 : 0;
    }
  });
  return outside;
}

uint64_t CountOutside(const MeasuredRuns& runs, const ValuePair& pair, const Metrics& metrics,
                      const Tolerance& tolerance) {
  if (tolerance.exact && !metrics.Identical()) return metrics.differing + metrics.nonfinite_mismatches;
  if (!tolerance.exact && (metrics.Identical() || (!tolerance.rtol && !tolerance.atol))) return 0;
  try {
    const TensorPtr target = OpenWritten(runs.target, *pair.target);
    const TensorPtr golden = OpenWritten(runs.golden, *pair.golden);
    return tolerance.exact ? CountOtherBits(*target, *golden)
                           : CountNotClose(*target, *golden, tolerance.rtol.value_or(0), tolerance.atol.value_or(0));
  } catch (const Error&) {
    return metrics.elements;  // It was readable a moment ago, and cannot be shown to be within the tolerance now.
  }
}

// If every element is close, so are the extremes and the mean.
bool StatisticsClose(const ValuePair& pair, double rtol, double atol) {
  const double largest = std::max(std::abs(pair.golden->statistics[kMax].Number().value_or(0)),
                                  std::abs(pair.golden->statistics[kMin].Number().value_or(0)));
  for (const Statistic which : {kMax, kMin, kMean}) {
    const double target = pair.target->statistics[which].Number().value_or(0);
    const double golden = pair.golden->statistics[which].Number().value_or(0);
    if (!BothMasks(target, golden) &&
        std::abs(target - golden) > atol + rtol * (which == kMean ? largest : std::abs(golden)))
      return false;
  }
  return true;
}

void CheckTolerances(const MeasuredRuns& runs, const Selection& selection, WorkerPool& pool, Evidence& evidence) {
  evidence.outside_tolerance.resize(runs.pairing.values.size());
  pool.ForEach(runs.target.ops.size(), [&](size_t op) {
    const Tolerance* tolerance = selection.ToleranceOf(op);
    if (tolerance == nullptr || selection.Ignored(op)) return;
    for (const ValuePair& pair : runs.pairing.ValuesOf(runs.pairing.ops[op])) {
      const size_t index = runs.pairing.IndexOf(pair);
      if (const auto* metrics = runs.measurements.Get<Metrics>(index))
        evidence.outside_tolerance[index] = CountOutside(runs, pair, *metrics, *tolerance);
    }
  });
}

void ReplayOutputs(const MeasuredRuns& runs, const Selection& selection, WorkerPool& pool, Evidence& evidence) {
  const Replayer replayer(runs, evidence);
  evidence.replays.resize(runs.pairing.values.size());
  std::mutex mutex;
  pool.ForEach(runs.target.ops.size(), [&](size_t op) {
    if (selection.ToleranceOf(op) != nullptr || selection.Ignored(op) ||
        (!evidence.unreplayable.empty() && evidence.unreplayable[op]))
      return;
    for (const Value& value : runs.target.ops[op].values)
      evidence.replays[runs.pairing.IndexOf(value)] = replayer.Check(value);
    const Value* result = FirstTensor(runs.target.ops[op], Role::kOutput);
    const std::optional<ScoresError> scores =
        result != nullptr ? CompareScores(runs, runs.pairing.ops[op]) : std::nullopt;
    if (!scores) return;
    const std::lock_guard lock(mutex);
    evidence.scores[runs.pairing.IndexOf(*result)] = *scores;
  });
}

// Code that computes nothing on one side must compute nothing on the other. That is a replay by the simplest formula.
bool ChangedAlone(const MeasuredRuns& runs, size_t then_index, size_t now_index, double floor, WorkerPool& pool) try {
  const ValuePair& then = runs.pairing.values[then_index];
  const ValuePair& now = runs.pairing.values[now_index];
  const Metrics& before = *runs.measurements.Get<Metrics>(then_index);
  const Metrics& after = *runs.measurements.Get<Metrics>(now_index);
  const bool in_target = then.golden->statistics == now.golden->statistics;
  const Padding& padding = runs.measurements.padding;
  const auto change = [&](const Run& run, const Value* ValuePair::*side) {
    return Measure(*padding.Without(OpenWritten(run, *(now.*side)), *now.target),
                   *padding.Without(OpenWritten(run, *(then.*side)), *now.target), {.skip_masks = true, .rows = true},
                   pool);
  };
  const Metrics own = in_target ? change(runs.target, &ValuePair::target) : change(runs.golden, &ValuePair::golden);
  // A term that the other side has added in already takes the error away.
  const bool harms = (before.padded_error > 0) != (after.padded_error > 0) ||
                     2 * (std::pow(after.distance, 2) - std::pow(before.distance, 2)) > std::pow(own.distance, 2);
  constexpr double kRoundings = 3;
  const double limit = kRoundings * (floor + Underflow(now.target->dtype(), GoldenRms(now, {.metrics = &after})));
  // A tensor that has nothing to do with the earlier one is no change of it, and the usual limits judge it.
  const bool related = own.cosine > 0.5 || std::isnan(own.cosine);
  return harms && related && (own.RelativeError() > limit || own.worst_row_error > kRoundings * limit) &&
         (in_target ? change(runs.golden, &ValuePair::golden) : change(runs.target, &ValuePair::target)).Identical();
} catch (const Error&) {
  return false;  // It was readable a moment ago, which the pipeline notices.
}

// Recorded statistics tell which tensors may be an earlier output again, on just one side.
void FindChanges(const MeasuredRuns& runs, WorkerPool& pool, Evidence& evidence) {
  const double floor = Floor(evidence.precision);
  std::unordered_map<uint64_t, size_t> made[2];  // By a hash of each side's statistics.
  std::vector<std::pair<size_t, size_t>> candidates;
  for (const ValuePair& pair : runs.pairing.values) {
    const size_t index = runs.pairing.IndexOf(pair);
    const auto* now = runs.measurements.Get<Metrics>(index);
    if (now == nullptr || now->Identical() || !HoldsFloats(*pair.target) || !pair.target->HasStatistics() ||
        !pair.golden->HasStatistics())
      continue;
    const bool is_output = pair.target->role == Role::kOutput;
    const bool is_handed = !is_output || runs.target.OperatorOf(*pair.target).kind == OpKind::kModule;
    std::optional<size_t> earlier;
    bool same = false;
    for (const size_t side : {0, 1}) {
      const Value& value = side == 0 ? *pair.golden : *pair.target;
      uint64_t hash = value.elements();
      for (const Scalar& statistic : value.statistics)
        hash = Mix(hash, std::bit_cast<uint64_t>(statistic.Number().value_or(0)));
      if (const auto found = made[side].find(hash); found != made[side].end() && is_handed) {
        const Metrics& then = *runs.measurements.Get<Metrics>(found->second);
        // A cast moves the distance and the largest error by no more than its rounding, and needs no second look.
        const double slack = runs.pairing.values[found->second].target->dtype() == pair.target->dtype() ? 1e-9 : floor;
        same = same || (std::abs(now->distance - then.distance) <= slack * now->golden_norm &&
                        std::abs(now->max_absolute_error - then.max_absolute_error) <= slack * now->golden_magnitude);
        if (!earlier) earlier = found->second;
      }
      if (is_output) made[side][hash] = index;
    }
    if (earlier && !same) candidates.emplace_back(*earlier, index);
  }
  std::mutex mutex;
  pool.ForEach(candidates.size(), [&](size_t task) {
    if (!ChangedAlone(runs, candidates[task].first, candidates[task].second, floor, pool)) return;
    const std::lock_guard lock(mutex);
    evidence.changed_alone.insert(candidates[task].second);
  });
}

std::vector<float> SampleOf(const MeasuredRuns& runs, const Run& run, const Value& weight) {
  constexpr uint64_t kPieces = 4;
  constexpr uint64_t kPieceElements = 16;
  const auto extreme = [&](Statistic which) {
    return static_cast<float>(weight.statistics[which].Number().value_or(0));
  };
  if (runs.measurements.basis != Detail::kElements) return {extreme(kMax), extreme(kMin)};
  std::vector<float> sample;
  try {
    const TensorPtr tensor = run.open(weight);
    for (uint64_t first = 0; first < weight.elements();
         first += std::max(kPieceElements, weight.elements() / kPieces + 1))
      std::ranges::copy(ReadNumbers<float>(*tensor, first, std::min(kPieceElements, weight.elements() - first)),
                        std::back_inserter(sample));
  } catch (const Error&) {
    sample.clear();  // It was readable a moment ago, which the pipeline notices.
  }
  return sample;
}

void SampleWeights(const MeasuredRuns& runs, WorkerPool& pool, Evidence& evidence) {
  const auto trains = [](const Operator& op) {
    return op.phase != Phase::kForward ||
           (!op.values.empty() && op.values.back().role == Role::kOutput && op.values.back().requires_grad == true);
  };
  if (!runs.id.step || std::ranges::none_of(runs.target.ops, trains)) return;
  for (const ValuePair& pair : runs.pairing.values) {
    const Value* value = pair.target;
    if (!pair.Paired() || pair.other_layout || !value->requires_grad.value_or(value->shape().size() > 1) ||
        !runs.target.OperatorOf(*value).IsWeight(*value) || !IsFloat(value->dtype().value_or(DType::kBool)))
      continue;
    const size_t index = runs.pairing.IndexOf(pair);
    if (DifferenceOf(runs.pairing, runs.measurements, index).HasError())
      evidence.weights.push_back({static_cast<uint32_t>(index)});
  }
  pool.ForEach(evidence.weights.size(), [&](size_t index) {
    WeightSample& sample = evidence.weights[index];
    const ValuePair& pair = runs.pairing.values[sample.pair];
    const auto* metrics = runs.measurements.Get<Metrics>(sample.pair);
    sample.target = SampleOf(runs, runs.target, *pair.target);
    sample.golden =
        metrics != nullptr && metrics->Identical() ? sample.target : SampleOf(runs, runs.golden, *pair.golden);
  });
}

void GatherFromGraph(const MeasuredRuns& runs, const Selection& selection, WorkerPool& pool, Evidence& evidence) {
  evidence.gains.resize(runs.target.ops.size());
  std::mutex mutex;
  pool.ForEach(runs.target.ops.size(), [&](size_t op) {
    bool differs = false;
    for (const ValuePair& pair : runs.pairing.ValuesOf(runs.pairing.ops[op])) {
      if (pair.target == nullptr || pair.target->role != Role::kOutput) continue;
      const size_t index = runs.pairing.IndexOf(pair);
      differs = differs || DifferenceOf(runs.pairing, runs.measurements, index).error > Floor(evidence.precision);
      const Overflow overflow = selection.Ignored(op) ? Overflow{} : FindOverflow(runs, pair);
      const std::lock_guard lock(mutex);
      if (overflow.elements + overflow.shared > 0) evidence.overflows[index] = overflow;
    }
    if (differs && runs.target.ops[op].traits->propagation == Propagation::kProduct) {
      evidence.gains[op] = GainOfWeights(runs.target, runs.target.ops[op]);
    }
  });
}

}  // namespace

std::optional<std::string> MissedTolerance(const MeasuredRuns& runs, const Evidence& evidence, size_t pair_index,
                                           const Tolerance& tolerance) {
  const ValuePair& pair = runs.pairing.values[pair_index];
  const Difference difference = DifferenceOf(runs.pairing, runs.measurements, pair_index);
  const uint64_t outside = evidence.outside_tolerance.empty() ? 0 : evidence.outside_tolerance[pair_index];
  const std::string share = Format("{} of {}", Grouped(outside), Counted(pair.target->elements(), "element"));
  if (tolerance.exact) {
    const auto stored = [](const Value& value) {
      return value.signature->type == kPythonFloats ? DType::kFloat64 : value.dtype();
    };
    if (stored(*pair.target) != stored(*pair.golden)) {
      return Format("is {}, against {} in the golden", pair.target->signature->dtype_name,
                    pair.golden->signature->dtype_name);
    }
    if (outside > 0) return Format("has other bits in {}", share);
    if (difference.kind != Difference::Kind::kIdentical)
      return difference.error > 0 ? "has other statistics" : "has another checksum";
    return std::nullopt;
  }
  if (difference.kind == Difference::Kind::kIdentical) return std::nullopt;
  if (tolerance.relative_l2 && difference.error > *tolerance.relative_l2) {
    return Format("has a relative L2 error of {:.3g}, above the limit {}", difference.error, *tolerance.relative_l2);
  }
  const double rtol = tolerance.rtol.value_or(0);
  const double atol = tolerance.atol.value_or(0);
  if (outside > 0) return Format("misses rtol {} and atol {} in {}", rtol, atol, share);
  if (difference.metrics == nullptr && (tolerance.rtol || tolerance.atol) && !StatisticsClose(pair, rtol, atol)) {
    return Format("has statistics that miss rtol {} and atol {}", rtol, atol);
  }
  if (difference.metrics != nullptr && tolerance.cosine && !(difference.metrics->cosine >= *tolerance.cosine)) {
    return Format("has a cosine of {:.8g}, below the limit {}", difference.metrics->cosine, *tolerance.cosine);
  }
  return std::nullopt;
}

Evidence GatherEvidence(const MeasuredRuns& runs, const Settings& settings, const Selection& selection,
                        const Inspector* inspector, WorkerPool& pool) {
  Evidence evidence{.precision = NarrowestFloat(runs.pairing), .stated_floor = Floor(settings.precision)};
  if (evidence.stated_floor > Floor(evidence.precision)) evidence.precision = settings.precision;
  if (inspector != nullptr) inspector->AddTo(evidence);
  const bool by_elements = runs.measurements.basis == Detail::kElements;
  if (by_elements && !settings.tolerances.empty()) CheckTolerances(runs, selection, pool, evidence);
  // In a graph, an operator's type does not tell what was fused into it.
  if (by_elements && !runs.target.compiled) ReplayOutputs(runs, selection, pool, evidence);
  if (runs.target.compiled) {
    GatherFromGraph(runs, selection, pool, evidence);
    const auto quantizes = [](const Operator& op) { return op.traits->propagation == Propagation::kQuantizing; };
    evidence.quantizing_graph =
        settings.quantized != Quantization::kNone && std::ranges::any_of(runs.target.ops, quantizes);
  }
  SampleWeights(runs, pool, evidence);
  AllowForQuantization(runs, settings.quantized, evidence);
  if (by_elements && !runs.target.compiled && !runs.target.saved_by_hand && evidence.quantization_noise == 0)
    FindChanges(runs, pool, evidence);
  return evidence;
}

}  // namespace opdiff
