#include "tensor/derived.h"

#include <algorithm>
#include <cstring>

#include "tensor/decode.h"

namespace opdiff {
namespace {

class DerivedTensor final : public Tensor {
 public:
  DerivedTensor(DType dtype, const Tensor& input, Compute compute)
      : DerivedTensor(dtype, input.shape(), input.access(), std::move(compute)) {}
  DerivedTensor(DType dtype, Shape shape, Access access, Compute compute)
      : Tensor(dtype, std::move(shape)), access_(access), compute_(std::move(compute)) {}

  Access access() const override { return access_; }
  void Read(uint64_t first, size_t count, std::byte* out) const override {
    if (count > 0) compute_(first, count, out);
  }

 private:
  Access access_;
  Compute compute_;
};

void Negate(DType dtype, std::byte* number) {
  constexpr std::byte kSign{0x80};
  const size_t size_bytes = SizeOf(dtype);
  if (dtype == DType::kBool || dtype == DType::kFloat8E8M0FNU) return;
  if (IsExact(dtype)) {
    uint64_t value = 0;
    std::memcpy(&value, number, size_bytes);
    value = 0 - value;
    std::memcpy(number, &value, size_bytes);
    return;
  }
  // These have one zero, and use the code of the other for NaN.
  const bool unsigned_zero =
      dtype == DType::kFloat8E4M3FNUZ || dtype == DType::kFloat8E5M2FNUZ || dtype == DType::kHiFloat8;
  if (!unsigned_zero || (*number & ~kSign) != std::byte{0}) number[size_bytes - 1] ^= kSign;
}

// Negates the numbers at `start`, `start + step` and so on. A complex element counts as two numbers.
TensorPtr NegateEvery(const TensorPtr& tensor, size_t start, size_t step) {
  return std::make_shared<DerivedTensor>(tensor->dtype(), *tensor, [=](uint64_t first, size_t count, std::byte* out) {
    tensor->Read(first, count, out);
    const DType part = Info(tensor->dtype()).part;
    const size_t numbers = count * SizeOf(tensor->dtype()) / SizeOf(part);
    for (size_t i = start; i < numbers; i += step) Negate(part, out + i * SizeOf(part));
  });
}

template <typename Real>
TensorPtr Decoded(const TensorPtr& tensor, DType dtype) {
  return std::make_shared<DerivedTensor>(dtype, *tensor, [=](uint64_t first, size_t count, std::byte* out) {
    const std::vector<Real> numbers = ReadNumbers<Real>(*tensor, first, count);
    std::memcpy(out, numbers.data(), numbers.size() * sizeof(Real));
  });
}

}  // namespace

TensorPtr Computed(DType dtype, Shape shape, Access access, Compute compute) {
  return std::make_shared<DerivedTensor>(dtype, std::move(shape), access, std::move(compute));
}

TensorPtr UnpackedBits(const TensorPtr& bytes, Shape shape) {
  return Computed(DType::kUInt8, std::move(shape), bytes->access(), [=](uint64_t first, size_t count, std::byte* out) {
    const uint64_t skipped = first % 8;
    std::vector<std::byte> packed((skipped + count + 7) / 8);
    bytes->Read(first / 8, packed.size(), packed.data());
    for (size_t i = 0; i < count; ++i) out[i] = packed[(skipped + i) / 8] >> (7 - (skipped + i) % 8) & std::byte{1};
  });
}

TensorPtr Negated(const TensorPtr& tensor) { return NegateEvery(tensor, 0, 1); }

TensorPtr Conjugated(const TensorPtr& tensor) {
  return IsComplex(tensor->dtype()) ? NegateEvery(tensor, 1, 2) : tensor;
}

TensorPtr Widened(const TensorPtr& tensor) {
  return Decoded<float>(tensor, IsComplex(tensor->dtype()) ? DType::kComplex64 : DType::kFloat32);
}

TensorPtr AsFloat64(const TensorPtr& tensor) {
  return Decoded<double>(tensor, IsComplex(tensor->dtype()) ? DType::kComplex128 : DType::kFloat64);
}

TensorPtr Dequantized(const TensorPtr& codes, const TensorPtr& scales, const TensorPtr& zero_points) {
  return std::make_shared<DerivedTensor>(DType::kFloat32, *codes, [=](uint64_t first, size_t count, std::byte* out) {
    const std::vector<double> code = ReadNumbers<double>(*codes, first, count);
    const std::vector<double> scale = ReadNumbers<double>(*scales, first, count);
    const std::vector<double> zero_point = ReadNumbers<double>(*zero_points, first, count);
    for (size_t i = 0; i < count; ++i) {
      const auto value = static_cast<float>((code[i] - zero_point[i]) * scale[i]);
      std::memcpy(out + i * sizeof(value), &value, sizeof(value));
    }
  });
}

}  // namespace opdiff
