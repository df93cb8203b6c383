#include "diagnose/compiled.h"

#include <algorithm>
#include <cmath>

#include "diagnose/difference.h"
#include "diagnose/masks.h"
#include "opdiff/error.h"
#include "run/operators.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

double SampledRms(const Tensor& tensor) {
  constexpr uint64_t kPieces = 32;
  constexpr uint64_t kPieceElements = 2048;
  const uint64_t stride = std::max(kPieceElements, tensor.elements() / kPieces);
  double squares = 0;
  double count = 0;
  for (uint64_t first = 0; first < tensor.elements(); first += stride) {
    for (const double x : ReadNumbers<double>(tensor, first, std::min(kPieceElements, tensor.elements() - first))) {
      squares += x * x;
      count += 1;
    }
  }
  return std::sqrt(squares / count);
}

// The layouts are not known here, but the channels are at an end of the weights, and second or last in the output.
int64_t OutputChannels(const Shape& weights, const Shape& output) {
  int64_t channels = std::max(weights.front(), weights.back());
  for (const int64_t size : {weights.front(), weights.back()}) {
    const bool in_output = size == output.back() || (output.size() > 2 && size == output[1]);
    if (in_output && size > 1) channels = std::min(channels, size);
  }
  return channels;
}

constexpr uint64_t kBlockElements = 256 << 10;
// Rounding on the way can carry a golden of this size past the largest float16.
constexpr double kNearLargest = 0.9 * kLargestFloat16;

bool AtOrPastLargest(uint16_t bits) { return (bits & 0x7fff) >= 0x7bff; }

void CountAlone(double target, Overflow& overflow) {
  // Nothing tells the lowest value from a mask here.
  if (target < 0) return;
  ++overflow.elements;
  overflow.nonfinite += std::isfinite(target) ? 0 : 1;
}

void CountAgainst(double target, double golden, Overflow& overflow) {
  const bool is_mask = target < 0 && golden <= -kLargestFloat16 && !PastFloat16ByChance(golden);
  if (is_mask) return;
  if (target == golden || (std::isnan(target) && std::isnan(golden))) {
    ++overflow.shared;
  } else if (std::abs(golden) >= kNearLargest && !(target * golden < 0)) {
    ++overflow.elements;
    overflow.nonfinite += std::isfinite(target) ? 0 : 1;
    overflow.golden_magnitude = std::max(overflow.golden_magnitude, std::abs(golden));
  }
}

Overflow Scan(const Tensor& target, const Tensor* golden) {
  Overflow overflow;
  std::vector<uint16_t> bits;
  for (uint64_t first = 0; first < target.elements(); first += kBlockElements) {
    bits.resize(std::min(kBlockElements, target.elements() - first));
    target.Read(first, bits.size(), reinterpret_cast<std::byte*>(bits.data()));
    if (std::none_of(bits.begin(), bits.end(), AtOrPastLargest)) continue;
    const auto expected = golden != nullptr ? ReadNumbers<double>(*golden, first, bits.size()) : std::vector<double>();
    for (size_t i = 0; i < bits.size(); ++i) {
      if (!AtOrPastLargest(bits[i])) continue;
      const double value = DecodeFloat16(bits[i]);
      golden != nullptr ? CountAgainst(value, expected[i], overflow) : CountAlone(value, overflow);
    }
  }
  return overflow;
}

}  // namespace

double GainOfWeights(const Run& run, const Operator& op) {
  const Value* output = FirstTensor(op, Role::kOutput);
  const auto weights = std::find_if(op.values.begin(), op.values.end(), [](const Value& value) {
    return value.role == Role::kParameter && value.shape().size() >= 2 && value.elements() > 0 && !value.file.empty() &&
           value.dtype() && IsFloat(*value.dtype());
  });
  if (weights == op.values.end() || output == nullptr || output->shape().empty()) return 0;
  try {
    const double terms = static_cast<double>(weights->elements()) /
                         static_cast<double>(OutputChannels(weights->shape(), output->shape()));
    const double gain = SampledRms(*run.open(*weights)) * std::sqrt(terms);
    return std::isfinite(gain) ? gain : 0;
  } catch (const Error&) {
    return 0;
  }
}

Overflow FindOverflow(const MeasuredRuns& runs, const ValuePair& pair) {
  const Value& value = *pair.target;
  if (value.role != Role::kOutput || value.dtype() != DType::kFloat16 || value.file.empty()) return {};
  const auto* metrics = runs.measurements.Get<Metrics>(runs.pairing.IndexOf(pair));
  if (metrics != nullptr && metrics->target_magnitude < kLargestFloat16 && metrics->target_nonfinite == 0 &&
      metrics->masked == 0) {
    return {};
  }
  try {
    const TensorPtr target = runs.target.open(value);
    const TensorPtr golden = metrics != nullptr ? runs.golden.open(*pair.golden) : nullptr;
    return target->dtype() == DType::kFloat16 ? Scan(*target, golden.get()) : Overflow{};
  } catch (const Error&) {
    return {};  // Nothing depends on it unless it has a golden, and then it is reported as unreadable.
  }
}

}  // namespace opdiff
