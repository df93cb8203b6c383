#include "diagnose/fake_quantizers.h"

#include <cmath>
#include <map>

#include "base/text.h"
#include "diagnose/difference.h"
#include "diagnose/grid.h"
#include "measure/measure.h"
#include "opdiff/error.h"
#include "run/operators.h"

namespace opdiff {
namespace {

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
  if (metrics.nonfinite_mismatches > 0 || !(step > 0 && step <= kNoiseSpread / 2 * HalfStep(Quantization::kInt4)) ||
      ShareOfScales(*after, *before) >= kSurelyWrongShare)
    return std::nullopt;
  return Quantizer{op, metrics.RelativeError(), step, step / ShareByRows(*before)};
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace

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
      steps.reserve(all.size());
      for (const Quantizer& quantizer : all) steps.push_back(quantizer.*step);
      return steps.size() < kFewestLayers ? INFINITY : 2 * kNoiseSpread * Median(steps);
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

}  // namespace opdiff
