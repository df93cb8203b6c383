#include "diagnose/quantization.h"

#include <algorithm>
#include <cmath>

#include <ranges>
#include <set>
#include "base/text.h"
#include "diagnose/difference.h"
#include "opdiff/error.h"
#include "run/operators.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

constexpr Quantization kFormats[] = {Quantization::kInt8, Quantization::kFloat8, Quantization::kInt4};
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

// The share of a matrix's error that factors would explain, one for each group of neighbours. Rounding to the nearest
// code leaves 1 / kGroup of its error there, and a scale that does not belong to the codes leaves nearly all of it.
double ShareOfScales(const Tensor& target, const Tensor& golden) {
  // Where few codes are in use, even rounding acts as a factor.
  constexpr size_t kFewestCodes = 5;
  constexpr size_t kFewestGroups = 32;
  const auto rows = static_cast<uint64_t>(target.shape()[0]);
  const uint64_t all_columns = target.elements() / rows;
  const size_t columns = std::min(all_columns, 4 * kMostColumns);
  double explained = 0;
  double total = 0;
  size_t groups = 0;
  for (uint64_t row = 0; row < rows; row += rows / kMostRows + 1) {
    const std::vector<double> t = ReadNumbers<double>(target, row * all_columns, columns);
    const std::vector<double> g = ReadNumbers<double>(golden, row * all_columns, columns);
    for (size_t first = 0; first + kGroup <= columns; first += kGroup) {
      double along = 0;
      double errors = 0;
      double squares = 0;
      for (size_t i = first; i < first + kGroup; ++i) {
        along += (t[i] - g[i]) * g[i];
        errors += (t[i] - g[i]) * (t[i] - g[i]);
        squares += g[i] * g[i];
      }
      if (!(squares > 0) || !std::isfinite(errors) || std::set(&t[first], &t[first] + kGroup).size() < kFewestCodes)
        continue;
      explained += along * along / squares / squares;
      total += errors / squares;
      ++groups;
    }
  }
  return groups >= kFewestGroups && total > 0 ? explained / total : 0;
}

double ShareOfScales(const Run& run, const Value& value, const Run& other_run, const Value& other) {
  try {
    return ShareOfScales(*OpenWritten(run, value), *OpenWritten(other_run, other));
  } catch (const Error&) {
    return 0;  // What cannot be read is reported as such.
  }
}

// Some quantizers clip each group a little, and then do so in all layers.
constexpr double kLeastWrongShare = 0.25;
constexpr double kSurelyWrongShare = 0.5;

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
  Quantization format = Quantization::kNone;
};

std::vector<Matrix> WeightMatrices(const MeasuredRuns& runs) {
  std::vector<Matrix> matrices;
  for (const OpPair& op : runs.pairing.ops) {
    if (!op.Paired()) continue;
    for (const ValuePair& pair : runs.pairing.ValuesOf(op)) {
      if (!pair.Paired() || pair.target->shape().size() < 2 || !op.target->IsWeight(*pair.target)) continue;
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
  for (const Matrix& matrix : matrices | std::views::filter(is_coded)) {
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
    limit = kSpread * std::max(share * predicted(matrix), noise);
    if (of_scales[index] > wrong_share) limit = std::min(limit, matrix.error * std::sqrt(1 - of_scales[index]));
  }
}

// The error that a linear module's output gets if its input is rounded to 255 steps over its range.
double PredictedLayerNoise(const Operator& op, const Value& output) {
  const Value* input = FirstTensor(op, Role::kInput);
  const Value* weight = MatrixOf(op);
  if (op.phase != Phase::kForward || output.role != Role::kOutput || input == nullptr || weight == nullptr ||
      weight->shape().size() < 2)
    return 0;
  const auto number = [](const Value& value, Statistic which) { return value.statistics[which].Number().value_or(0); };
  const double step = (number(*input, kMax) - number(*input, kMin)) / 255;
  const int64_t channels = weight->shape().size() > 2 ? weight->shape()[0]
                           : output.shape().empty()   ? 1
                                                      : output.shape().back();
  const double uses = static_cast<double>(output.elements()) / static_cast<double>(channels);
  const double noise = step / std::sqrt(12.0) * number(*weight, kNorm) * std::sqrt(uses) / number(output, kNorm);
  return input->dtype() && IsFloat(*input->dtype()) && std::isfinite(noise) ? noise : 0;
}

// The share of that noise which is left if each row of the input has a scale of its own.
double ShareByRows(const Run& run, const Operator& op) try {
  const Value& input = *FirstTensor(op, Role::kInput);
  if (input.shape().empty() || input.elements() == 0) return 1;
  const TensorPtr tensor = run.open(input);
  const auto length = static_cast<uint64_t>(input.shape().back());
  double squares = 0;
  double widest = 0;
  double rows = 0;
  for (uint64_t first = 0; first < tensor->elements(); first += length, ++rows) {
    const auto [least, most] = std::ranges::minmax(ReadNumbers<float>(*tensor, first, length));
    squares += std::pow(most - least, 2);
    widest = std::max<double>(widest, most - least);
  }
  return widest > 0 ? std::sqrt(squares / rows) / widest : 1;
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
  const double coarsest = is_fine ? kSpread : 2 * HalfStep(evidence.quantization) * 254 + 2;
  if (expected ? ratio < 0.05 || ratio > coarsest : ratio < 0.7 || ratio > 1.5) return;
  evidence.quantized_activations = true;
  evidence.quantization_noise = std::max(evidence.quantization_noise, Median(errors));
  for (const Layer& layer : layers) {
    Replay& replay = *evidence.replays[layer.pair];
    const auto* metrics = evidence.in_lockstep ? runs.measurements.Get<Metrics>(layer.pair) : nullptr;
    if (metrics != nullptr && IsScaledBeyond(*metrics, ratio * layer.predicted)) continue;
    replay.limit = std::max(replay.limit, kSpread * ratio * layer.predicted);
    replay.worst_limit = std::max(replay.worst_limit, 4 * replay.limit);
  }
  for (Magnified& magnified : evidence.magnified)
    magnified.explained = magnified.explained || MatrixOf(op_of(magnified.pair)) != nullptr;
}

struct Quantizer {
  uint32_t op;
  double error;
  double step_of_tensor;  // The half step that would give this error, over the largest element.
  double step_of_rows;    // The same if each row has its own scale.
};

// Gives nothing unless the operator rounds to a grid of four bits or more.
std::optional<Quantizer> MeasureQuantizer(const Run& run, uint32_t op, WorkerPool& pool) try {
  const Value* input = FirstTensor(run.ops[op], Role::kInput);
  const Value* output = FirstTensor(run.ops[op], Role::kOutput);
  if (input == nullptr || output == nullptr || input->shape() != output->shape() || input->shape().empty())
    return std::nullopt;
  const TensorPtr before = run.open(*input);
  const TensorPtr after = run.open(*output);
  const Metrics metrics = Measure(*after, *before, {}, pool);
  // A calibrated range may be too narrow for the largest elements, so only the noise as a whole is bounded.
  const double step =
      metrics.distance * std::sqrt(3 / static_cast<double>(metrics.elements)) / metrics.golden_magnitude;
  if (metrics.nonfinite_mismatches > 0 || !(step > 0 && step <= kSpread / 2 * HalfStep(Quantization::kInt4)) ||
      ShareOfScales(*after, *before) >= kSurelyWrongShare)
    return std::nullopt;
  return Quantizer{op, metrics.RelativeError(), step, step / ShareByRows(run, run.ops[op])};
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace

void AllowForQuantization(const MeasuredRuns& runs, std::optional<Quantization> stated, WorkerPool& pool,
                          Evidence& evidence) {
  if (stated == Quantization::kNone || (!stated && runs.measurements.basis != Detail::kElements)) return;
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

bool IsFakeQuantizer(const Operator& op) {
  const bool is_named = op.kind == OpKind::kModule ? Contains(op.type, "FakeQuant") : Contains(op.type, "fake_quant");
  return is_named && op.phase == Phase::kForward && !Contains(op.type, "FakeQuantized") &&
         !Contains(op.type, "QuantizeLinear");
}

std::unordered_map<uint32_t, double> FakeQuantizationNoises(const Run& run, WorkerPool& pool) {
  // Those with the same name in like modules do the same job.
  std::map<std::pair<std::string_view, std::string_view>, std::vector<Quantizer>> siblings;
  for (uint32_t index = 0; index < run.ops.size(); ++index) {
    const Operator& op = run.ops[index];
    if (!IsFakeQuantizer(op)) continue;
    if (const std::optional<Quantizer> quantizer = MeasureQuantizer(run, index, pool))
      siblings[{op.type, op.path.substr(op.path.rfind('.') + 1)}].push_back(*quantizer);
  }
  std::unordered_map<uint32_t, double> noises;
  for (const auto& [name, quantizers] : siblings) {
    const auto limit = [&all = quantizers](double Quantizer::*step) {
      std::vector<double> steps;
      for (const Quantizer& quantizer : all) steps.push_back(quantizer.*step);
      return steps.size() < kFewestLayers ? INFINITY : 2 * kSpread * Median(steps);
    };
    const double of_tensor = limit(&Quantizer::step_of_tensor);
    const double of_rows = limit(&Quantizer::step_of_rows);
    for (const Quantizer& quantizer : quantizers) {
      if (quantizer.step_of_tensor <= of_tensor || quantizer.step_of_rows <= of_rows)
        noises[quantizer.op] = quantizer.error;
    }
  }
  return noises;
}

std::string_view Name(Quantization quantization) {
  constexpr std::string_view kNames[] = {"none", "int8", "int4", "fp8"};
  return kNames[static_cast<size_t>(quantization)];
}

}  // namespace opdiff
