#include "diagnose/graph/overflow.h"

#include <algorithm>
#include <cmath>

#include "diagnose/masks.h"
#include "diagnose/rounding.h"
#include "opdiff/error.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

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
