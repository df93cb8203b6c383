#include "diagnose/trial.h"

#include <algorithm>
#include <cmath>

#include "diagnose/difference.h"
#include "diagnose/pattern/describe.h"
#include "tensor/decode.h"
#include "tensor/mask.h"

namespace opdiff {
namespace {

// A healthy kernel reaches half a floor, and a few of them in a row reach one.
constexpr double kFloors = 2;
// Float32 kernels sum in their own precision and in any order, and approximate exp, erf and tanh.
constexpr double kLeastFloor = 5e-6;
// The noise is one draw of what rounding does, and the target's error is another.
constexpr double kNoises = 2.5;
// A row's error is that of its worst element.
constexpr double kTypicalRow = 1.5;
constexpr double kWorstRow = 3;
// The noise of few elements varies much from draw to draw, but not by more than kReach.
constexpr int kMostProbes = 5;
constexpr double kReach = 30;
// A shorter sum cannot lose more than the limit allows.
constexpr double kLongSum = 8;
// Where a few elements stand out by less than this, they are the largest sums, and not a lost tile.
constexpr double kLostElement = 0.25;

// Where only the typical row fails, that is the error to report.
void LimitTypicalRow(const Trial& trial, double limit, Replay& replay) {
  if (!replay.Failed() && trial.error.typical_row > limit)
    std::tie(replay.error, replay.limit) = std::pair(trial.error.typical_row, limit);
}

}  // namespace

Deviation DeviationOf(const Metrics& metrics, bool discrete) {
  // Where rounding only tips whole numbers to their neighbours, it explains no longer step.
  if (discrete) {
    return {
        .whole = static_cast<double>(metrics.differing) / static_cast<double>(std::max<uint64_t>(metrics.elements, 1)),
        .worst_row = metrics.max_absolute_error > 1 ? 1.0 : 0.0};
  }
  if (metrics.nonfinite_mismatches > 0) return {INFINITY};
  return {metrics.RelativeError(), metrics.typical_row_error, metrics.worst_row_error};
}

double TypicalElementError(const Tensor& target, const Tensor& reference) {
  constexpr uint64_t kPieces = 16;
  constexpr uint64_t kPieceElements = 128;
  if (reference.elements() < kPieces * kPieceElements || IsExact(reference.dtype()) || IsComplex(reference.dtype()))
    return 0;
  std::vector<double> errors;
  std::vector<double> sizes;
  for (uint64_t piece = 0; piece < kPieces; ++piece) {
    const uint64_t first = (reference.elements() - kPieceElements) / (kPieces - 1) * piece;
    const std::vector<double> own = ReadNumbers<double>(target, first, kPieceElements);
    const std::vector<double> other = ReadNumbers<double>(reference, first, kPieceElements);
    for (size_t i = 0; i < own.size(); ++i) {
      if (other[i] == 0 || other[i] <= kShallowMask || !std::isfinite(own[i] - other[i])) continue;
      errors.push_back(std::abs(own[i] - other[i]));
      sizes.push_back(std::abs(other[i]));
    }
  }
  if (errors.size() < kPieceElements) return 0;
  std::vector<double> sorted = sizes;
  const auto large = sorted.end() - static_cast<ptrdiff_t>(sorted.size() / 20);
  std::ranges::nth_element(sorted, large);
  for (size_t i = 0; i < errors.size(); ++i) errors[i] /= std::max(sizes[i], *large / 4);
  return Median(errors);
}

void KeepLarger(const Deviation& other, Deviation& deviation) {
  if (!std::isfinite(other.whole)) return;
  deviation = {std::max(deviation.whole, other.whole), std::max(deviation.typical_row, other.typical_row),
               std::max(deviation.worst_row, other.worst_row)};
}

bool TakeAsScale(const Metrics& measured, const Metrics& probe, Trial& trial) {
  if (trial.floor == 0 || measured.golden_norm > 0 || probe.distance == 0 ||
      measured.nonfinite_mismatches + probe.nonfinite_mismatches > 0)
    return false;
  trial = {.error = {std::min(trial.error.whole, measured.distance / probe.distance)},
           .noise = {1},
           .floor = std::min(trial.floor, 1.0)};
  return true;
}

double TrialFloor(double roundoff, std::optional<DType> dtype, const Metrics& metrics) {
  if (!dtype || IsExact(*dtype)) return 0;
  const double rms = metrics.golden_norm / std::sqrt(static_cast<double>(metrics.elements));
  return std::max({roundoff, UnitRoundoff(*dtype), kLeastFloor}) + Underflow(dtype, rms);
}

Replay ReplayOf(const Trial& trial, Reference reference) {
  const auto limit = [&](double noise) { return kFloors * trial.floor + kNoises * noise; };
  Replay replay{.error = trial.error.whole,
                .limit = limit(trial.noise.whole),
                .worst = trial.error.worst_row,
                .worst_limit = kWorstRow * limit(std::max(trial.noise.worst_row / 2, trial.noise.whole)),
                .verified = true,
                .reference = reference};
  // A few rows that a choice has tipped, or a few massive ones, must not hide a fault in all the others.
  LimitTypicalRow(trial, kTypicalRow * limit(trial.noise.typical_row), replay);
  return replay;
}

void Tighten(const Trial& trial, const Deviation& own_noise, Replay& replay) {
  // A choice that only the target has tipped lies in few rows.
  if (trial.error.typical_row > trial.error.whole / 2)
    replay.limit = std::min(replay.limit, kFloors * std::hypot(trial.floor, own_noise.whole));
  LimitTypicalRow(trial, kTypicalRow * kFloors * std::hypot(trial.floor, own_noise.typical_row), replay);
}

bool WantsProbe(const Trial& trial, int probes_so_far) {
  const Replay replay = ReplayOf(trial, Reference::kFormula);
  const bool is_hopeless = trial.floor > 0 && trial.error.whole > kReach * replay.limit;
  return replay.Failed() && (probes_so_far < 2 || (probes_so_far < kMostProbes && !is_hopeless));
}

KernelResult::KernelResult(TensorPtr result, TensorPtr reference, double roundoff, WorkerPool& pool)
    : result_(std::move(result)), reference_(std::move(reference)) {
  const Metrics metrics = Measure(*result_, *reference_, kForJudge, pool);
  trial_ = {.error = DeviationOf(metrics, IsExact(result_->dtype())),
            .floor = TrialFloor(roundoff, result_->dtype(), metrics)};
  measured_ = metrics;
}

void KernelResult::AddProbe(const Tensor& moved, WorkerPool& pool) {
  const Metrics metrics = Measure(moved, *reference_, kForJudge, pool);
  if (!TakeAsScale(measured_, metrics, trial_))
    KeepLarger(DeviationOf(metrics, IsExact(result_->dtype())), trial_.noise);
}

std::optional<KernelTrial> KernelResult::Describe(double terms) const {
  const Replay replay = ReplayOf(trial_, Reference::kWideKernel);
  if (!replay.Failed())
    return trial_.error.whole > trial_.floor ? std::optional(KernelTrial{.trial = trial_}) : std::nullopt;
  const Description seen = DescribeError(
      result_, reference_, measured_.golden_norm / std::sqrt(static_cast<double>(measured_.elements)), replay.limit);
  // A sum of n terms that is rounded at each step is off by about sqrt(n) roundings, in no particular shape.
  const bool is_shapeless = seen.pattern == Pattern::kOther || seen.pattern == Pattern::kOutliers ||
                            (seen.pattern == Pattern::kRegion && trial_.error.worst_row < kLostElement);
  const bool sums_narrowly = is_shapeless && terms > kLongSum && trial_.error.whole <= std::sqrt(terms) * replay.limit;
  return KernelTrial{.trial = trial_,
                     .sums_narrowly = sums_narrowly,
                     .pattern = std::string(Name(seen.pattern)),
                     .particulars = seen.particulars};
}

}  // namespace opdiff
