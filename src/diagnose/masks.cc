#include "diagnose/masks.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "diagnose/difference.h"
#include "tensor/blocks.h"
#include "tensor/decode.h"
#include "tensor/derived.h"
#include "tensor/mask.h"

namespace opdiff {
namespace {

bool Near(double number, double depth) { return std::abs(number / depth - 1) <= 0.01; }

// A power of ten, a sum of a few such masks, or a power of two, as float16's lowest value nearly is.
bool IsRoundDepth(double number) {
  if (!(number <= kShallowMask)) return false;
  const double unit = std::pow(10, std::floor(std::log10(-number)));
  return Near(number, std::round(number / unit) * unit) || Near(-number, std::exp2(std::round(std::log2(-number))));
}

// Data has numbers of every size up to its largest. A masked tensor has round depths, and far above them the rest.
bool LooksMasked(const Tensor& tensor) {
  double depth = kSurelyMask;
  double last = 0;
  double rest = 0;
  const bool refuted = AnyBlock<double>(tensor, [&](uint64_t, const std::vector<double>& numbers) {
    for (const double number : numbers) {
      if (!std::isfinite(number) || number <= kSurelyMask || number == last) continue;
      if (IsRoundDepth(number)) {
        depth = std::max(depth, number);
        last = number;
      } else {
        rest = std::max(rest, std::abs(number));
      }
    }
    return depth > kSurelyMask && !DwarfedByMask(rest, depth);
  });
  return !refuted && depth > kSurelyMask;
}

// One side, with the shared masks made deep enough for the kernel to know them.
TensorPtr DeepenedWhereShared(const TensorPtr& target, const TensorPtr& golden, bool of_target) {
  const auto compute = [=](uint64_t first, size_t count, std::byte* out) {
    std::vector<double> t = ReadNumbers<double>(*target, first, count);
    std::vector<double> g = ReadNumbers<double>(*golden, first, count);
    for (size_t i = 0; i < count; ++i) {
      if (std::max(t[i], g[i]) <= kShallowMask && Near(t[i], g[i])) t[i] = g[i] = 2 * kSurelyMask;
    }
    std::memcpy(out, (of_target ? t : g).data(), count * sizeof(double));
  };
  return Computed(DType::kFloat64, golden->shape(), std::max(target->access(), golden->access()), compute);
}

// On a device that saturates, a mask of -1e9 is stuck at -65,504. The kernel knows that for one only beside this.
TensorPtr DeepenedPastFloat16(const TensorPtr& golden) {
  return Computed(DType::kFloat32, golden->shape(), golden->access(),
                  [=](uint64_t first, size_t count, std::byte* out) {
                    std::vector<float> numbers = ReadNumbers<float>(*golden, first, count);
                    for (float& number : numbers) {
                      if (number < -kLargestFloat16 && !PastFloat16ByChance(number))
                        number = std::numeric_limits<float>::lowest();
                    }
                    std::memcpy(out, numbers.data(), count * sizeof(float));
                  });
}

bool HoldsReals(const Value& value) { return value.dtype() && IsFloat(*value.dtype()) && !IsComplex(*value.dtype()); }

}  // namespace

bool SameFiniteMask(double target, double golden) { return IsRoundDepth(golden) && Near(target, golden); }

bool DwarfedByMask(double magnitude, double depth) { return magnitude < -depth / 50; }

bool PastFloat16ByChance(double negative) {
  return negative < -66000 && negative > -1e8 && negative != std::round(negative / 1e5) * 1e5;
}

// Large activations reach both ways, and a mask only downwards.
bool LooksLikeMask(const Value& value) {
  const double min = value.statistics[kMin].Number().value_or(0);
  const double max = value.statistics[kMax].Number().value_or(0);
  return value.dtype() == DType::kBool || (min <= kShallowMask && DwarfedByMask(std::abs(max), min));
}

Metrics MeasureBesideFiniteMasks(const Run& target, const Run& golden, const ValuePair& pair, Metrics whole,
                                 const MeasureOptions& options, WorkerPool& pool) {
  if (whole.golden_magnitude < -kShallowMask || !HoldsReals(*pair.target) || !HoldsReals(*pair.golden)) return whole;
  // Each use opens anew, as a compressed tensor is cheap to read only once, and in order.
  const auto open_target = [&] { return OpenWritten(target, *pair.target); };
  const auto open_golden = [&] { return OpenWritten(golden, *pair.golden); };
  if (target.compiled && pair.target->dtype() == DType::kFloat16 && whole.golden_magnitude > kLargestFloat16)
    whole = Measure(*open_target(), *DeepenedPastFloat16(open_golden()), options, pool);

  if (whole.differing == 0 || std::min(whole.target_magnitude, whole.golden_magnitude) < -kShallowMask ||
      !LooksMasked(*open_golden()))
    return whole;
  const auto side = [&](bool of_target) { return DeepenedWhereShared(open_target(), open_golden(), of_target); };
  const Metrics beside = Measure(*side(true), *side(false), options, pool);
  // The larger error counts, so that data which is taken for a mask hides nothing.
  return beside.RelativeError() > whole.RelativeError() ? beside : whole;
}

}  // namespace opdiff
