#include "judge/ranks/print.h"

#include <bit>
#include <cmath>

namespace opdiff {
namespace {

// The last digits of a sum depend on the order of its terms, and so on the processor. Half of the mantissa is kept.
uint64_t MixNumber(uint64_t hash, double number) {
  return Mix(hash, std::isnan(number) ? 1 : (std::bit_cast<uint64_t>(number) + (1ULL << 27)) >> 28);
}

uint64_t MixRecord(uint64_t hash, const Value& value) {
  for (const Scalar& statistic : value.statistics) hash = MixNumber(hash, statistic.Number().value_or(0));
  return Mix(hash, value.checksum);
}

}  // namespace



uint64_t GoldenHash(const ValuePair& pair, const Difference& difference) {
  const uint64_t hash = Mix(0, pair.golden->elements());
  const Metrics* metrics = difference.metrics;
  if (metrics == nullptr) return MixRecord(hash, *pair.golden);
  return MixNumber(MixNumber(hash, metrics->golden_norm), metrics->golden_magnitude);
}

uint64_t TensorHash(const ValuePair& pair, const Difference& difference) {
  const uint64_t hash = GoldenHash(pair, difference);
  const Metrics* metrics = difference.metrics;
  if (metrics == nullptr) return MixRecord(hash, *pair.target);
  return Mix(MixNumber(MixNumber(hash, metrics->target_norm), metrics->distance), metrics->target_nonfinite);
}

}  // namespace opdiff
