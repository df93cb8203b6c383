#include "diagnose/blame/flow.h"

#include <algorithm>
#include <cmath>

#include "diagnose/quantization.h"

namespace opdiff {

void Flow::Join(const Flow& other) {
  constexpr size_t kMostUnchecked = 8;
  recovered = !Wrong() && !other.Wrong();
  if (other.spoiled && (!spoiled || other.spoiled->state == State::kInherited)) spoiled = other.spoiled;
  error = std::max(error, other.error);
  level = std::max(level, other.level);
  compared = compared || other.compared;
  bounded = bounded && other.bounded;
  finite = finite && other.finite;
  codes = codes || other.codes;
  unchecked.insert(unchecked.end(), other.unchecked.begin(), other.unchecked.end());
  std::sort(unchecked.begin(), unchecked.end());
  unchecked.erase(std::unique(unchecked.begin(), unchecked.end()), unchecked.end());
  if (unchecked.size() > kMostUnchecked) unchecked.erase(unchecked.begin(), unchecked.end() - kMostUnchecked);
  if (odd_constant == nullptr) odd_constant = other.odd_constant;
  if (other.overflow != nullptr && (overflow == nullptr || other.overflow < overflow)) overflow = other.overflow;
}

double PassedOnError(Response response, const std::vector<Flow>& inputs, double gain, double floor, double output_rms) {
  const auto size = [&](const Flow& input) { return (input.error + floor) * input.rms; };
  double squares = 0;
  for (const Flow& input : inputs) squares += size(input) * size(input);
  switch (response) {
    case Response::kAdditive:
      return std::sqrt(squares);
    case Response::kExponential:
      return std::sqrt(squares) * output_rms;
    case Response::kCentring:
      // In a trained ResNet-50 their share grows up to threefold, of which the limit's own factor covers a part.
      return inputs.empty() ? 0 : 2 * (inputs[0].error + floor) * output_rms;
    case Response::kProduct:
      if (inputs.empty()) return 0;
      // Further inputs of a product with weights were fused in to be added.
      if (gain > 0) return std::sqrt(std::max(0.0, squares + (gain * gain - 1) * size(inputs[0]) * size(inputs[0])));
      if (inputs.size() != 2) return 0;
      return std::sqrt(static_cast<double>(inputs[0].last_axis)) *
             std::hypot(size(inputs[0]) * inputs[1].rms, size(inputs[1]) * inputs[0].rms);
    default:
      return 0;
  }
}

double QuantizationNoise(const Flow& input) {
  // A range of 254 steps leaves an error of step / sqrt(12). The scale in use plays no part: a wrong one is a fault.
  return std::hypot(std::max(input.crest, kUsualCrest), kUsualCrest) / (127 * std::sqrt(12.0));
}

}  // namespace opdiff
