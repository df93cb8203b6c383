#include "diagnose/quantization.h"

#include <algorithm>
#include <cmath>

#include "diagnose/difference.h"
#include "opdiff/error.h"
#include "run/operators.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

constexpr uint64_t kMostRows = 64;
constexpr uint64_t kMostColumns = 256;
// The fewest neighbours that share a scale in any usual format.
constexpr size_t kGroup = 16;

using Place = std::pair<double, double>;  // The golden's number, then the target's.

// Rounding to a grid keeps the order of the numbers that share a scale, and merges some. Training, noise or other
// weights change the order, and a factor or a cast to 16 bits merges none that are far apart.
struct GridSigns {
  uint64_t merged = 0;
  uint64_t reordered = 0;

  bool KeepsOrder() const { return 10 * reordered <= merged; }
};

void AddGroup(std::vector<Place> group, GridSigns& signs) {
  std::erase_if(group, [](const Place& place) { return !std::isfinite(place.first + place.second); });
  std::sort(group.begin(), group.end());
  for (size_t i = 1; i < group.size(); ++i) {
    const auto [golden, target] = group[i];
    if (target < group[i - 1].second) ++signs.reordered;
    // Pruning merges at zero, and bfloat16 within its own step.
    const bool apart = target != 0 && golden - group[i - 1].first > 0x1p-7 * std::abs(target);
    if (apart && target == group[i - 1].second) ++signs.merged;
  }
}

GridSigns SignsAlong(const std::vector<Place>& corner, size_t lines, size_t line_stride, size_t stride) {
  GridSigns signs;
  const size_t length = corner.size() / lines;
  for (size_t line = 0; line < lines; ++line) {
    for (size_t first = 0; first < length; first += kGroup) {
      std::vector<Place> group;
      for (size_t i = first; i < std::min(length, first + kGroup); ++i)
        group.push_back(corner[line * line_stride + i * stride]);
      AddGroup(std::move(group), signs);
    }
  }
  return signs;
}

GridSigns SignsOf(const Tensor& target, const Tensor& golden) {
  if (target.shape().empty() || target.elements() == 0) return {};
  const auto all_rows = static_cast<uint64_t>(target.shape()[0]);
  const uint64_t all_columns = target.elements() / all_rows;
  const size_t rows = std::min(all_rows, kMostRows);
  const size_t columns = std::min(all_columns, kMostColumns);
  std::vector<Place> corner;
  for (size_t row = 0; row < rows; ++row) {
    const std::vector<double> t = ReadNumbers<double>(target, row * all_columns, columns);
    const std::vector<double> g = ReadNumbers<double>(golden, row * all_columns, columns);
    for (size_t i = 0; i < columns; ++i) corner.emplace_back(g[i], t[i]);
  }
  const GridSigns by_row = SignsAlong(corner, rows, columns, 1);
  const GridSigns by_column = SignsAlong(corner, columns, 1, columns);
  const bool rows_win = by_row.KeepsOrder() && (!by_column.KeepsOrder() || by_row.merged >= by_column.merged);
  return rows_win ? by_row : by_column;
}

// Healthy layers reach 1.3 times the median ratio of measured to predicted noise.
constexpr double kSpread = 2.5;
constexpr size_t kFewestLayers = 3;

// The largest error of an element, over the tensor's largest magnitude.
double HalfStep(Quantization format) {
  constexpr double kHalfSteps[] = {0, 1.0 / 254, 1.0 / 14, 1.0 / 28};
  return kHalfSteps[static_cast<size_t>(format)];
}

struct Matrix {
  size_t pair;
  double error;
  double peak;   // The largest error over the largest magnitude; 0 from statistics.
  double crest;  // The largest magnitude over the root mean square.
  bool beyond_rounding;
};

std::vector<Matrix> WeightMatrices(const MeasuredRuns& runs) {
  std::vector<Matrix> matrices;
  for (const OpPair& op : runs.pairing.ops) {
    if (!op.Paired()) continue;
    for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
      if (!pair.Paired() || pair.target->shape().size() < 2 || !op.target->IsWeight(*pair.target)) continue;
      const size_t index = runs.pairing.IndexOf(pair);
      const Difference difference = DifferenceOf(runs.pairing, runs.measurements, index);
      const double largest = LargestMagnitude(*pair.golden);
      const double rms = GoldenRms(pair, difference);
      if (largest == 0 || rms == 0) continue;
      const double peak = difference.metrics != nullptr ? difference.metrics->max_absolute_error / largest : 0;
      matrices.push_back({index, difference.error, peak, largest / rms, difference.error > Floor(pair, difference)});
    }
  }
  return matrices;
}

// From a corner of a pair of matrices, along its rows or its columns, whichever looks more like a grid.
GridSigns FindGridSigns(const MeasuredRuns& runs, const ValuePair& pair) {
  try {
    return SignsOf(*OpenWritten(runs.target, *pair.target), *OpenWritten(runs.golden, *pair.golden));
  } catch (const Error&) {
    return {.reordered = 1};  // What cannot be read shows no grid.
  }
}

// Rounding to a grid has a hard bound, half a step, which nearly every matrix comes close to. That names the
// format, but an optimizer or a cast can give such a bound too, so the elements must show the grid.
Quantization Recognise(const MeasuredRuns& runs, const std::vector<Matrix>& matrices, double run_floor) {
  for (const Quantization format : {Quantization::kInt8, Quantization::kFloat8, Quantization::kInt4}) {
    const auto bounded = [&](const Matrix& matrix) {
      return matrix.beyond_rounding && matrix.peak > 0.45 * HalfStep(format) &&
             matrix.peak < 1.05 * HalfStep(format) + run_floor;
    };
    const auto enough = [&](size_t count) { return count >= kFewestLayers && 2 * count > matrices.size(); };
    if (!enough(static_cast<size_t>(std::ranges::count_if(matrices, bounded)))) continue;
    size_t on_grid = 0;
    uint64_t merged = 0;
    for (const Matrix& matrix : matrices) {
      if (!bounded(matrix)) continue;
      const GridSigns signs = FindGridSigns(runs, runs.pairing.values[matrix.pair]);
      if (!signs.KeepsOrder()) continue;
      ++on_grid;
      merged += signs.merged;
    }
    if (enough(on_grid) && merged >= on_grid) return format;
  }
  return Quantization::kNone;
}

// One scale for the whole matrix gives an error of step / sqrt(12); finer scales give a share of that which is much
// the same in every layer.
void LimitWeights(const std::vector<Matrix>& matrices, size_t pair_count, Evidence& evidence) {
  const auto predicted = [&](const Matrix& matrix) {
    return HalfStep(evidence.quantization) * matrix.crest / std::sqrt(3.0);
  };
  std::vector<double> shares;
  std::vector<double> errors;
  for (const Matrix& matrix : matrices) {
    if (matrix.peak == 0 || !matrix.beyond_rounding) continue;
    shares.push_back(matrix.error / predicted(matrix));
    errors.push_back(matrix.error);
  }
  const double share = shares.empty() ? 1 : Median(shares);
  evidence.quantization_noise = errors.empty() ? predicted({.crest = kUsualCrest}) : Median(errors);
  evidence.weight_limits.resize(pair_count);
  for (const Matrix& matrix : matrices) {
    evidence.weight_limits[matrix.pair] = kSpread * std::max(share * predicted(matrix), evidence.quantization_noise);
  }
}

// The error that a linear module's output gets if its input is rounded to 255 steps over its range.
double PredictedLayerNoise(const Operator& op, const Value& output) {
  const Value* input = FirstTensor(op, Role::kInput);
  const Value* weight = op.Find(Role::kParameter, "weight");
  if (op.phase != Phase::kForward || input == nullptr || weight == nullptr || weight->shape().size() < 2) return 0;
  const auto number = [](const Value& value, Statistic which) { return value.statistics[which].Number().value_or(0); };
  const double step = (number(*input, kMax) - number(*input, kMin)) / 255;
  const int64_t channels = weight->shape().size() > 2 ? weight->shape()[0]
                           : output.shape().empty()   ? 1
                                                      : output.shape().back();
  const double uses = static_cast<double>(output.elements()) / static_cast<double>(channels);
  const double noise = step / std::sqrt(12.0) * number(*weight, kNorm) * std::sqrt(uses) / number(output, kNorm);
  return input->dtype() && IsFloat(*input->dtype()) && std::isfinite(noise) ? noise : 0;
}

void LimitLayers(const MeasuredRuns& runs, Evidence& evidence) {
  std::vector<std::pair<Replay*, double>> layers;
  std::vector<double> ratios;
  std::vector<double> errors;
  for (size_t index = 0; index < evidence.replays.size(); ++index) {
    std::optional<Replay>& replay = evidence.replays[index];
    const Value* output = runs.pairing.values[index].target;
    const double predicted = replay ? PredictedLayerNoise(runs.target.OperatorOf(*output), *output) : 0;
    if (predicted <= 0) continue;
    layers.emplace_back(&*replay, predicted);
    if (!replay->Failed()) continue;
    ratios.push_back(replay->error / predicted);
    errors.push_back(replay->error);
  }
  if (ratios.size() < kFewestLayers || 2 * ratios.size() <= layers.size()) return;
  // With quantized weights any scheme is believed, from a scale for each token to 4 bits. Without, only this one.
  const double ratio = Median(ratios);
  const bool expected = evidence.quantization != Quantization::kNone;
  if (expected ? ratio < 0.05 || ratio > 2 * HalfStep(evidence.quantization) * 254 + 2 : ratio < 0.7 || ratio > 1.5)
    return;
  evidence.quantized_activations = true;
  evidence.quantization_noise = std::max(evidence.quantization_noise, Median(errors));
  for (const auto& [replay, predicted] : layers) {
    replay->limit = std::max(replay->limit, kSpread * ratio * predicted);
    replay->worst_limit = std::max(replay->worst_limit, 4 * replay->limit);
  }
}

}  // namespace

void AllowForQuantization(const MeasuredRuns& runs, std::optional<Quantization> stated, Evidence& evidence) {
  if (stated == Quantization::kNone || (!stated && runs.measurements.basis != Detail::kElements)) return;
  const std::vector<Matrix> matrices = WeightMatrices(runs);
  evidence.quantization = stated ? *stated : Recognise(runs, matrices, Floor(evidence.precision));
  if (evidence.quantization != Quantization::kNone) LimitWeights(matrices, runs.pairing.values.size(), evidence);
  LimitLayers(runs, evidence);
}

std::string_view Name(Quantization quantization) {
  constexpr std::string_view kNames[] = {"none", "int8", "int4", "fp8"};
  return kNames[static_cast<size_t>(quantization)];
}

}  // namespace opdiff
