#include "diagnose/finite_masks.h"

#include <algorithm>
#include <cmath>
#include <cstring>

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
  constexpr uint64_t kBlockElements = 16 << 10;
  double depth = kSurelyMask;
  double last = 0;
  double rest = 0;
  for (uint64_t first = 0; first < tensor.elements(); first += kBlockElements) {
    for (const double number :
         ReadNumbers<double>(tensor, first, std::min(kBlockElements, tensor.elements() - first))) {
      if (!std::isfinite(number) || number <= kSurelyMask || number == last) continue;
      if (IsRoundDepth(number)) {
        depth = std::max(depth, number);
        last = number;
      } else {
        rest = std::max(rest, std::abs(number));
      }
    }
    if (depth > kSurelyMask && !DwarfedByMask(rest, depth)) return false;
  }
  return depth > kSurelyMask;
}

// One side, with the shared masks made deep enough for the kernel to know them.
TensorPtr Deepened(const TensorPtr& target, const TensorPtr& golden, bool of_target) {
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

}  // namespace

bool SameFiniteMask(double target, double golden) { return IsRoundDepth(golden) && Near(target, golden); }

bool DwarfedByMask(double magnitude, double depth) { return magnitude < -depth / 50; }

Metrics MeasureBesideFiniteMasks(const Run& target, const Run& golden, const ValuePair& pair, const Metrics& whole,
                                 const MeasureOptions& options, WorkerPool& pool) {
  if (whole.differing == 0 || std::min(whole.target_magnitude, whole.golden_magnitude) < -kShallowMask) return whole;
  const auto real = [](const Value* value) {
    return value->dtype() && IsFloat(*value->dtype()) && !IsComplex(*value->dtype());
  };
  if (!real(pair.target) || !real(pair.golden) || !LooksMasked(*OpenWritten(golden, *pair.golden))) return whole;
  // Each side opens both anew, as a compressed tensor is cheap to read only once, and in order.
  const auto side = [&](bool of_target) {
    return Deepened(OpenWritten(target, *pair.target), OpenWritten(golden, *pair.golden), of_target);
  };
  const Metrics beside = Measure(*side(true), *side(false), options, pool);
  return beside.RelativeError() > whole.RelativeError() ? beside : whole;
}

}  // namespace opdiff
