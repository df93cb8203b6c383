#include "models/mapped.h"

#include <cstring>

#include "tensor/derived.h"

namespace opdiff {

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
