#include "models/inputs/convert.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "tensor/blocks.h"
#include "tensor/derived.h"

namespace opdiff {
namespace {

// An IEEE format of 16 bits, whose significand has `precision` bits with the hidden one.
uint16_t EncodeHalf(double number, int precision) {
  const int fraction_bits = precision - 1;
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int infinity = (2 * bias + 1) << fraction_bits;
  const int sign = std::signbit(number) ? 0x8000 : 0;
  if (std::isnan(number)) return infinity | 1 << (fraction_bits - 1);
  if (std::isinf(number)) return sign | infinity;
  // This is hot, so it works on the bits: ilogb, ldexp and nearbyint are calls.
  const int exponent = std::max(static_cast<int>(std::bit_cast<uint64_t>(number) >> 52 & 0x7ff) - 1023, 1 - bias);
  if (exponent > bias) return sign | infinity;
  const auto scale = std::bit_cast<double>(static_cast<uint64_t>(1023 + fraction_bits - exponent) << 52);
  const auto significand = static_cast<int>(std::fabs(number) * scale + 0x1p52 - 0x1p52);  // Rounds to even.
  // The hidden bit adds the last 1 to the exponent, and a significand that rounded up carries into it.
  return sign | std::min(((exponent + bias - 1) << fraction_bits) + significand, infinity);
}

void EncodeFloat8(DType dtype, std::span<const long double> numbers, std::byte* out) {
  std::array<std::byte, 256> codes{};
  std::array<long double, 256> values{};
  for (size_t code = 0; code < codes.size(); ++code) codes[code] = static_cast<std::byte>(code);
  Decode(dtype, codes.data(), codes.size(), values.data());
  for (const long double number : numbers) {
    const auto distance = [&](size_t code) {
      const bool same = values[code] == number || (std::isnan(values[code]) && std::isnan(number));
      const long double gap = same ? 0 : std::fabs(values[code] - number);
      return std::pair(std::isnan(gap) ? HUGE_VALL : gap, code % 2);
    };
    size_t best = 0;
    for (size_t code = 1; code < codes.size(); ++code) {
      if (distance(code) < distance(best)) best = code;
    }
    *out++ = codes[best];
  }
}

uint64_t EncodeInteger(const DTypeInfo& info, long double number) {
  if (std::isnan(number)) return 0;
  if (info.kind == NumberKind::kBool) return number != 0 ? 1 : 0;
  const bool is_signed = info.kind == NumberKind::kSigned;
  const long double end = std::ldexp(1.0L, 8 * info.size_bytes - (is_signed ? 1 : 0));
  number = std::clamp(number, is_signed ? -end : 0, end - 1);
  return is_signed ? static_cast<uint64_t>(static_cast<int64_t>(number)) : static_cast<uint64_t>(number);
}

uint64_t EncodeOne(DType dtype, const DTypeInfo& info, long double number) {
  if (dtype == DType::kFloat64) return std::bit_cast<uint64_t>(static_cast<double>(number));
  if (dtype == DType::kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(number));
  return info.kind == NumberKind::kFloat ? EncodeHalf(static_cast<double>(number), info.precision_bits)
                                         : EncodeInteger(info, number);
}

}  // namespace

void Encode(DType dtype, std::span<const long double> numbers, std::byte* out) {
  const DTypeInfo& info = Info(dtype);
  if (IsFloat(dtype) && info.size_bytes == 1) return EncodeFloat8(dtype, numbers, out);
  for (const long double number : numbers) {
    const uint64_t bits = EncodeOne(dtype, info, number);
    std::memcpy(out, &bits, info.size_bytes);
    out += info.size_bytes;
  }
}

TensorPtr Converted(const TensorPtr& tensor, DType dtype, const Shape& shape) {
  if (tensor->dtype() == dtype && tensor->shape() == shape) return tensor;
  return Computed(dtype, shape, tensor->access(), [tensor, dtype](uint64_t first, size_t count, std::byte* out) {
    constexpr size_t kBlockElements = 1 << 14;
    if (dtype == tensor->dtype()) return tensor->Read(first, count, out);
    for (size_t done = 0; done < count; done += kBlockElements) {
      Encode(dtype, ReadNumbers<long double>(*tensor, first + done, std::min(kBlockElements, count - done)),
             out + done * SizeOf(dtype));
    }
  });
}

std::optional<long double> FirstLoss(const Tensor& tensor, DType dtype) {
  std::optional<long double> lost;
  AnyBlock<long double>(tensor, [&](uint64_t, const std::vector<long double>& before) {
    std::vector<std::byte> stored(before.size() * SizeOf(dtype));
    std::vector<long double> after(before.size());
    Encode(dtype, before, stored.data());
    Decode(dtype, stored.data(), before.size(), after.data());
    for (size_t i = 0; i < before.size() && !lost; ++i) {
      if (before[i] != after[i] && !(std::isnan(before[i]) && std::isnan(after[i]))) lost = before[i];
    }
    return lost.has_value();
  });
  return lost;
}

}  // namespace opdiff
