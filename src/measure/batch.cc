#include "measure/batch.h"

#include <numeric>
#include <span>

#include "tensor/decode.h"

namespace opdiff {
namespace {

using Float8Table = std::array<float, 256>;

const Float8Table& Float8Values(DType dtype) {
  static const auto kTables = [] {
    std::array<uint8_t, 256> codes{};
    std::iota(codes.begin(), codes.end(), 0);
    std::array<Float8Table, kDTypeCount> tables{};
    for (size_t i = 0; i < kDTypeCount; ++i) {
      const auto each = static_cast<DType>(i);
      if (IsFloat(each) && SizeOf(each) == 1) {
        Decode(each, std::as_bytes(std::span(codes)).data(), codes.size(), tables[i].data());
      }
    }
    return tables;
  }();
  return kTables[static_cast<size_t>(dtype)];
}

}  // namespace

const float* Widen(const Kernel& kernel, DType dtype, const std::byte* stored, size_t count, float* scratch) {
  if (dtype == DType::kFloat32) return reinterpret_cast<const float*>(stored);
  if (dtype == DType::kFloat16) {
    kernel.widen_float16(stored, count, scratch);
  } else if (dtype == DType::kBFloat16) {
    kernel.widen_bfloat16(stored, count, scratch);
  } else {
    const Float8Table& values = Float8Values(dtype);
#pragma GCC unroll 8
    for (size_t i = 0; i < count; ++i) scratch[i] = values[std::to_integer<size_t>(stored[i])];
  }
  return scratch;
}

const double* Widen(const Kernel& kernel, DType dtype, const std::byte* stored, size_t count, double* scratch) {
  if (dtype == DType::kFloat64) return reinterpret_cast<const double*>(stored);
  if (IsNarrowFloat(dtype)) {
    alignas(64) std::array<float, kBatchElements> narrow;
    kernel.widen_float32(Widen(kernel, dtype, stored, count, narrow.data()), count, scratch);
  } else if (IsComplex(dtype)) {
    for (size_t i = 0; i < count; ++i) Decode(Info(dtype).part, stored + i * SizeOf(dtype), 1, scratch + i);
  } else {
    kernel.widen_integers(dtype, stored, count, scratch);
  }
  return scratch;
}

}  // namespace opdiff
