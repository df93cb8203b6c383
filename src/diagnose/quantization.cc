#include "diagnose/quantization.h"

#include <algorithm>
#include <cmath>

#include "diagnose/difference.h"
#include "diagnose/grid.h"
#include "opdiff/error.h"
#include "run/operators.h"
#include "run/saved.h"

namespace opdiff {
namespace {

constexpr Quantization kFormats[] = {Quantization::kInt8, Quantization::kFloat8, Quantization::kInt4};

double ShareOfScales(const Run& run, const Value& value, const Run& other_run, const Value& other) {
  try {
    return ShareOfScales(*OpenWritten(run, value), *OpenWritten(other_run, other));
  } catch (const Error&) {
    return 0;  // What cannot be read is reported as such.
  }
}

struct Matrix {
  size_t pair;
  double error;
  double peak;   // The largest error over the largest magnitude; 0 from statistics.
  double crest;  // The largest magnitude over the root mean square.
  bool beyond_rounding;
  Quantization format = Quantization::kNone;
};

std::vector<Matrix> WeightMatrices(const MeasuredRuns& runs) {
  std::vector<Matrix> matrices;
  for (const OpPair& op : runs.pairing.ops) {
    if (!op.Paired()) continue;
    for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
      if (!pair.Paired() || pair.target->shape().size() < 2) continue;
      if (runs.target.saved ? !runs.target.saved->checkpoint || !NamesWeight(op.target->name)
                            : !op.target->IsWeight(*pair.target))
        continue;
      const size_t index = runs.pairing.IndexOf(pair);
      const Difference difference = DifferenceOf(runs.pairing, runs.measurements, index);
      const double largest =
          difference.metrics != nullptr ? difference.metrics->golden_magnitude : LargestMagnitude(*pair.golden);
      const double rms = GoldenRms(pair, difference);
      if (largest == 0 || rms == 0) continue;
      const double peak = difference.metrics != nullptr ? difference.metrics->max_absolute_error / largest : 0;
      matrices.push_back({index, difference.error, peak, largest / rms, difference.error > Floor(pair, difference),
                          RecordedFormat(*pair.target)});
    }
  }
  return matrices;
}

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
  for (const Quantization format : kFormats) {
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
void LimitWeights(const MeasuredRuns& runs, std::vector<Matrix> matrices, Quantization format, WorkerPool& pool,
                  Evidence& evidence) {
  std::erase_if(matrices, [&](const Matrix& matrix) { return matrix.format != format; });
  if (matrices.empty() && format != evidence.quantization) return;
  const auto predicted = [&](const Matrix& matrix) { return HalfStep(format) * matrix.crest / std::sqrt(3.0); };
  const auto is_coded = [](const Matrix& matrix) { return matrix.peak > 0 && matrix.beyond_rounding; };
  std::vector<double> of_scales(matrices.size());
  pool.ForEach(matrices.size(), [&](size_t index) {
    const ValuePair& pair = runs.pairing.values[matrices[index].pair];
    if (is_coded(matrices[index]) && !pair.other_layout)
      of_scales[index] = ShareOfScales(runs.target, *pair.target, runs.golden, *pair.golden);
  });
  std::vector<double> shares;
  std::vector<double> errors;
  for (const Matrix& matrix : matrices) {
    if (!is_coded(matrix)) continue;
    shares.push_back(matrix.error / predicted(matrix));
    errors.push_back(matrix.error);
  }
  // A few matrices cannot vouch for each other.
  const double share = shares.empty() ? 1 : std::min(Median(shares), 1.0);
  const double noise =
      errors.empty() ? predicted({.crest = kUsualCrest})
                     : std::min(Median(errors), predicted(*std::ranges::max_element(matrices, {}, &Matrix::crest)));
  evidence.quantization_noise = std::max(evidence.quantization_noise, noise);
  evidence.weight_limits.resize(runs.pairing.values.size());
  const double wrong_share =
      std::clamp(of_scales.size() < kFewestLayers ? 0 : 3 * Median(of_scales), kLeastWrongShare, kSurelyWrongShare);
  for (size_t index = 0; index < matrices.size(); ++index) {
    const Matrix& matrix = matrices[index];
    double& limit = evidence.weight_limits[matrix.pair];
    limit = kNoiseSpread * std::max(share * predicted(matrix), noise);
    if (of_scales[index] > wrong_share) limit = std::min(limit, matrix.error * std::sqrt(1 - of_scales[index]));
  }
}

// The error that a linear module's output gets if its input is rounded to 255 steps over its range.
double PredictedLayerNoise(const Operator& op, const Value& output) {
  const Value* input = FirstTensor(op, Role::kInput);
  const Value* weight = MatrixOf(op);
  if (op.phase != Phase::kForward || output.role != Role::kOutput || input == nullptr || weight == nullptr) return 0;
  const auto number = [](const Value& value, Statistic which) { return value.statistics[which].Number().value_or(0); };
  const double step = (number(*input, kMax) - number(*input, kMin)) / 255;
  const int64_t channels = weight->shape().size() > 2 ? weight->shape()[0]
                           : output.shape().empty()   ? 1
                                                      : output.shape().back();
  const double uses = static_cast<double>(output.elements()) / static_cast<double>(channels);
  const double noise = step / std::sqrt(12.0) * number(*weight, kNorm) * std::sqrt(uses) / number(output, kNorm);
  return input->dtype() && IsFloat(*input->dtype()) && std::isfinite(noise) ? noise : 0;
}

double ShareByRows(const Run& run, const Operator& op) try {
  return ShareByRows(*run.open(*FirstTensor(op, Role::kInput)));
} catch (const Error&) {
  return 1;
}

bool QuantizesInputs(const Value& weight) {
  return weight.scalar.HasText() && weight.scalar.text().ends_with("+inputs");
}

struct Layer {
  size_t pair;
  double error;
  double predicted;
};

// The median ratio of measured to predicted noise, and the factor by which a layer's own typically differs from that.
std::pair<double, double> RatioOf(const std::vector<Layer>& layers) {
  std::vector<double> ratios;
  for (const Layer& layer : layers) {
    if (layer.error > 0) ratios.push_back(layer.error / layer.predicted);
  }
  const double ratio = Median(ratios);
  for (double& other : ratios) other = std::max(other / ratio, ratio / other);
  return {ratio, Median(ratios)};
}

void LimitLayers(const MeasuredRuns& runs, bool has_formats, bool is_stated, WorkerPool& pool, Evidence& evidence) {
  const auto op_of = [&](size_t pair) -> const Operator& {
    return runs.target.OperatorOf(*runs.pairing.values[pair].target);
  };
  std::vector<Layer> layers;
  std::vector<double> errors;
  for (size_t index = 0; index < evidence.replays.size(); ++index) {
    const std::optional<Replay>& replay = evidence.replays[index];
    const double predicted = replay ? PredictedLayerNoise(op_of(index), *runs.pairing.values[index].target) : 0;
    // Where the run says which layers quantize their inputs, the others have no excuse.
    if (predicted <= 0 || (has_formats && !QuantizesInputs(*MatrixOf(op_of(index))))) continue;
    // Otherwise a module rounds its input before it calls the product, so that call is exact.
    if (!has_formats && op_of(index).kind != OpKind::kModule) continue;
    layers.push_back({index, replay->Failed() ? replay->error : 0, predicted});
    if (replay->Failed()) errors.push_back(replay->error);
  }
  // A narrow type may hide the noise in most layers, which a recorded format makes no less likely in the others.
  if (has_formats ? errors.empty() || (errors.size() < kFewestLayers && errors.size() < layers.size())
                  : errors.size() < kFewestLayers || 2 * errors.size() <= layers.size())
    return;
  // With quantized weights any scheme is believed, from a scale for each token to 4 bits. Without, only this one.
  const bool expected = evidence.quantization != Quantization::kNone;
  if (expected) {
    std::vector<Layer> by_rows = layers;
    pool.ForEach(layers.size(),
                 [&](size_t at) { by_rows[at].predicted *= ShareByRows(runs.target, op_of(layers[at].pair)); });
    if (RatioOf(by_rows).second < RatioOf(layers).second) layers = std::move(by_rows);
  }
  const double ratio = RatioOf(layers).first;
  // A fault in every layer must not pass for their noise. So where errors are exact, 7 bits are the coarsest that are
  // believed without the user's word.
  const bool is_fine =
      (evidence.in_lockstep || has_formats) && !is_stated && evidence.quantization != Quantization::kFloat8;
  const double coarsest = is_fine ? kNoiseSpread : 2 * HalfStep(evidence.quantization) * 254 + 2;
  if (expected ? ratio < 0.05 || ratio > coarsest : ratio < 0.7 || ratio > 1.5) return;
  evidence.quantized_activations = true;
  evidence.quantization_noise = std::max(evidence.quantization_noise, Median(errors));
  for (const Layer& layer : layers) {
    Replay& replay = *evidence.replays[layer.pair];
    const auto* metrics = evidence.in_lockstep ? runs.measurements.Get<Metrics>(layer.pair) : nullptr;
    if (metrics != nullptr && IsScaledBeyond(*metrics, ratio * layer.predicted)) continue;
    replay.limit = std::max(replay.limit, kNoiseSpread * ratio * layer.predicted);
    replay.worst_limit = std::max(replay.worst_limit, 4 * replay.limit);
  }
  for (Magnified& magnified : evidence.magnified)
    magnified.explained = magnified.explained || MatrixOf(op_of(magnified.pair)) != nullptr;
}

}  // namespace

void AllowForQuantization(const MeasuredRuns& runs, std::optional<Quantization> stated, WorkerPool& pool,
                          Evidence& evidence) {
  if (stated == Quantization::kNone || (!stated && runs.measurements.basis != Detail::kElements)) return;
  if (!evidence.format_limits.empty()) return;
  std::vector<Matrix> matrices = WeightMatrices(runs);
  const auto recorded = std::ranges::find_if(
      matrices, [](const Matrix& matrix) { return matrix.format != Quantization::kNone && matrix.error > 0; });
  const bool has_formats = !stated && recorded != matrices.end();
  evidence.quantization = stated        ? *stated
                          : has_formats ? recorded->format
                                        : Recognise(runs, matrices, Floor(evidence.precision));
  for (Matrix& matrix : matrices) matrix.format = has_formats ? matrix.format : evidence.quantization;
  for (const Quantization format : kFormats) LimitWeights(runs, matrices, format, pool, evidence);
  LimitLayers(runs, has_formats, stated.has_value(), pool, evidence);
}

Quantization RecordedFormat(const Value& value) {
  const auto* found = std::ranges::find_if(kFormats, [&](Quantization format) {
    return value.IsTensor() && value.scalar.HasText() && value.scalar.text().starts_with(Name(format));
  });
  return found == std::end(kFormats) ? Quantization::kNone : *found;
}

bool IsScaledBeyond(const Metrics& metrics, double noise) {
  constexpr double kMostOfNoise = 0.6;
  const double error = metrics.RelativeError();
  const double gain = (std::pow(metrics.target_norm / metrics.golden_norm, 2) - 1 - error * error) / 2;
  return std::abs(gain) > kMostOfNoise * std::max(error, 1.5 * noise);
}

std::string_view Name(Quantization quantization) {
  constexpr std::string_view kNames[] = {"none", "int8", "int4", "fp8"};
  return kNames[static_cast<size_t>(quantization)];
}

}  // namespace opdiff
