#include "models/numbers.h"

#include <cmath>
#include <cstring>

#include "tensor/blocks.h"
#include "tensor/derived.h"
#include "tensor/mask.h"

namespace opdiff {
namespace {

// People fill masks with a type's lowest value, a power of ten or of two, or the sum of a few such.
bool IsChosenDepth(double number) {
  if (number <= kSurelyMask) return true;
  const auto near_multiple = [&](double unit) { return std::abs(std::remainder(number / unit, 1)) < 1e-5; };
  return near_multiple(std::pow(10, std::floor(std::log10(-number)))) ||
         near_multiple(std::ldexp(1, std::ilogb(number)));
}

}  // namespace

ValueRange RangeOf(const Tensor& tensor) {
  ValueRange deep;
  ValueRange shallow;
  bool only_masks = true;
  const auto add = [](ValueRange& range, double number) {
    range.lowest = std::min(range.lowest, number);
    range.highest = std::max(range.highest, number);
    range.norm += number * number;
  };
  double last_mask = 0;
  ForEachBlock<double>(tensor, [&](uint64_t, const std::vector<double>& numbers) {
    // A local range stays in registers, as long as its loop calls nothing.
    ValueRange range = shallow;
    bool any_deep = false;
    for (const double number : numbers) {
      if (number <= kDeepMask) {
        any_deep = true;
      } else if (std::isfinite(number)) {
        add(range, number);
      }
    }
    shallow = range;
    for (size_t i = 0; any_deep && i < numbers.size(); ++i) {
      const double number = numbers[i];
      if (!(number <= kDeepMask)) continue;
      if (std::isfinite(number)) add(deep, number);
      if (number == last_mask || !only_masks) continue;
      only_masks = IsChosenDepth(number);
      last_mask = number;
    }
  });
  shallow.has_masks = only_masks && last_mask != 0;
  if (!only_masks) shallow = {deep.lowest, shallow.highest, deep.norm + shallow.norm};
  shallow.norm = std::sqrt(shallow.norm);
  return shallow;
}

Metrics MeasureBesideMasks(const TensorPtr& target, const TensorPtr& golden, bool masks, WorkerPool& pool) {
  if (!masks) return Measure(*target, *golden, {}, pool);
  const auto deepen = [](uint64_t, double number) { return number <= kShallowMask ? 2 * kSurelyMask : number; };
  Metrics metrics = Measure(*Mapped(target, deepen), *Mapped(golden, deepen), kForJudge, pool);
  // A large number is no mask where the other side has the same, give or take rounding.
  return metrics.max_absolute_error < -kSurelyMask ? metrics : Measure(*target, *golden, kForJudge, pool);
}

TensorPtr Filled(Shape shape, std::function<void(uint64_t first, std::span<double> out)> fill, DType dtype) {
  auto compute = [dtype, fill = std::move(fill)](uint64_t first, size_t count, std::byte* out) {
    std::vector<double> numbers(count);
    fill(first, numbers);
    if (dtype == DType::kFloat64) {
      std::memcpy(out, numbers.data(), count * sizeof(double));
    } else {
      const std::vector<float> narrow(numbers.begin(), numbers.end());
      std::memcpy(out, narrow.data(), count * sizeof(float));
    }
  };
  return Computed(dtype, std::move(shape), Access::kRandom, std::move(compute));
}

}  // namespace opdiff
