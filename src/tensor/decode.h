#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tensor/tensor.h"

namespace opdiff {

float DecodeFloat16(uint16_t bits);
float DecodeBFloat16(uint16_t bits);

// Converts `count` stored elements of a real dtype, at any alignment, to float, double or long double. Only long
// double holds every 64-bit integer exactly. Decode a complex tensor as twice as many of Info(dtype).part.
template <typename Real>
void Decode(DType dtype, const std::byte* stored, size_t count, Real* out);

// Elements [first, first + count) of a tensor; a complex element gives two numbers.
template <typename Real>
std::vector<Real> ReadNumbers(const Tensor& tensor, uint64_t first, size_t count) {
  std::vector<std::byte> stored(count * SizeOf(tensor.dtype()));
  tensor.Read(first, count, stored.data());
  std::vector<Real> numbers(IsComplex(tensor.dtype()) ? 2 * count : count);
  Decode(Info(tensor.dtype()).part, stored.data(), numbers.size(), numbers.data());
  return numbers;
}

}  // namespace opdiff
