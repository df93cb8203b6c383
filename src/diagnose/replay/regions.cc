#include "diagnose/replay/regions.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <mutex>
#include <numeric>
#include "base/hash.h"
#include "diagnose/difference.h"
#include "diagnose/replay/formula.h"
#include "opdiff/error.h"
#include "run/operators.h"
#include "tensor/mask.h"

namespace opdiff {
namespace {

using replay::Array;

// `last` is a fused call, or the product that ends an eager form.
Array ScoresOf(const Run& run, const Operator& last) {
  // A cast, a dropout and a head mask may lie between the softmax and that product.
  constexpr ptrdiff_t kMostBetween = 4;
  if (last.Has(Trait::kAttention)) return replay::AttentionScores(run, last);
  for (const Operator* op = &last; op != run.ops.data() && &last - op <= kMostBetween;) {
    const Value* input = FirstTensor(*--op, Role::kInput);
    if (op->traits->type == "softmax" && input != nullptr && !input->file.empty() && input->elements() > 0 &&
        !input->shape().empty())
      return Array::Of(run.open(*input)).Reshaped(input->shape());
  }
  throw replay::CannotReplay();
}

struct Row {
  double error = 0;
  bool other_mask = false;
};

// Nothing if a side hides every key, as in a row of padding. A softmax ignores what all scores of a row share.
std::optional<Row> CompareRow(const std::vector<double>& target, const std::vector<double>& golden) {
  constexpr double kHidden = kShallowMask / 2;
  // A key that is further below the best one than this has no weight to speak of.
  constexpr double kWeightless = -10;
  const double tops[] = {std::ranges::max(target), std::ranges::max(golden)};
  if (!(std::min(tops[0], tops[1]) > kHidden) || !std::isfinite(tops[0] + tops[1])) return std::nullopt;
  Row row;
  double count = 0;
  double sum = 0;
  double squares = 0;
  double size = 0;
  for (size_t key = 0; key < target.size(); ++key) {
    const auto [lower, higher] = std::minmax({target[key] - tops[0], golden[key] - tops[1]});
    row.other_mask = row.other_mask || (lower < kHidden && higher > kWeightless);
    if (!(lower >= kHidden)) continue;
    count += 1;
    sum += target[key] - golden[key];
    squares += std::pow(target[key] - golden[key], 2);
    size += std::max(target[key] * target[key], golden[key] * golden[key]);
  }
  if (size > 0) row.error = std::sqrt(std::max(0.0, squares - sum * sum / count) / size);
  return row;
}

bool SpellsOtherwise(const Pairing& pairing, const OpPair& op) {
  return op.reason >= PairReason::kFused || op.target->type != op.golden->type ||
         std::ranges::any_of(pairing.ValuesOf(op), [](const ValuePair& pair) {
           return !pair.Paired() || HoldsFloats(*pair.target) != HoldsFloats(*pair.golden);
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
                   *padding.Without(OpenWritten(run, *(then.*side)), *now.target), kForJudge, pool);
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
}  // namespace

std::optional<ScoresError> CompareScores(const MeasuredRuns& runs, const OpPair& op) try {
  constexpr uint64_t kMostScores = 256 << 10;
  if (!op.Paired() || op.target->kind != OpKind::kCall || op.target->phase != Phase::kForward ||
      !(op.target->Has(Trait::kAttention) || op.golden->Has(Trait::kAttention)) || !SpellsOtherwise(runs.pairing, op))
    return std::nullopt;
  const Array target = ScoresOf(runs.target, *op.target);
  const Array golden = ScoresOf(runs.golden, *op.golden);
  replay::Require(target.size() == golden.size() && target.Length(-1) == golden.Length(-1));
  const auto keys = static_cast<size_t>(target.Length(-1));
  // The sample must not keep to a few places in the sequence.
  uint64_t stride = 1 + target.size() / std::max<uint64_t>(kMostScores, 64 * keys);
  while (std::gcd(stride, static_cast<uint64_t>(target.Length(-2))) != 1) ++stride;
  std::vector<double> own(keys);
  std::vector<double> other(keys);
  std::vector<double> errors;
  double rows = 0;
  double other_masks = 0;
  for (uint64_t first = 0; first < target.size(); first += stride * keys, rows += 1) {
    target.Fill(first, keys, own.data());
    golden.Fill(first, keys, other.data());
    const std::optional<Row> row = CompareRow(own, other);
    if (row) errors.push_back(row->error);
    other_masks += row && row->other_mask ? 1 : 0;
  }
  return ScoresError{Median(errors), other_masks / rows, stride > 1 ? 3 * std::sqrt(other_masks) / rows : 0};
} catch (const replay::CannotReplay&) {
  return std::nullopt;
} catch (const Error&) {
  return std::nullopt;  // Measuring has already reported the file.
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

}  // namespace opdiff
