#include "tensor/decode.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>

#include "base/bytes.h"

namespace opdiff {
namespace {

static_assert(std::numeric_limits<long double>::digits >= 64, "long double must hold every 64-bit integer");

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// The value of a sign, exponent and mantissa, with no regard to special codes.
float Float8Value(unsigned code, int mantissa_bits, int bias) {
  const int exponent = static_cast<int>((code & 0x7f) >> mantissa_bits);
  const unsigned mantissa = code & ((1U << mantissa_bits) - 1);
  const float magnitude =
      exponent == 0 ? std::ldexp(static_cast<float>(mantissa), 1 - bias - mantissa_bits)
                    : std::ldexp(static_cast<float>(mantissa | 1U << mantissa_bits), exponent - bias - mantissa_bits);
  return (code & 0x80) != 0 ? -magnitude : magnitude;
}

// A prefix code says how many of the 7 bits are exponent, so precision tapers off away from 1. The exponent's first
// bit is its sign, and its leading 1 is implied.
float HiFloat8Magnitude(unsigned bits) {
  if (bits == 0x6f) return std::numeric_limits<float>::infinity();
  if (bits < 0x08) return bits == 0 ? 0 : std::ldexp(1.0F, static_cast<int>(bits) - 23);
  const int exponent_bits = bits < 0x10 ? 0 : bits < 0x20 ? 1 : static_cast<int>(bits >> 5) + 1;
  const int mantissa_bits = std::min(3, 5 - exponent_bits);
  int exponent = 0;
  if (exponent_bits > 0) {
    const unsigned sign = 1U << (exponent_bits - 1);
    const unsigned field = bits >> mantissa_bits & (2 * sign - 1);
    exponent = static_cast<int>(field | sign) * ((field & sign) != 0 ? -1 : 1);
  }
  const unsigned one = 1U << mantissa_bits;
  return std::ldexp(static_cast<float>((bits & (one - 1)) | one), exponent - mantissa_bits);
}

float DecodeFloat8(DType dtype, unsigned code) {
  switch (dtype) {
    case DType::kHiFloat8:
      return code == 0x80 ? kNan : code < 0x80 ? HiFloat8Magnitude(code) : -HiFloat8Magnitude(code & 0x7f);
    case DType::kFloat8E4M3FN:
      return (code & 0x7f) == 0x7f ? kNan : Float8Value(code, 3, 7);
    case DType::kFloat8E4M3FNUZ:
      return code == 0x80 ? kNan : Float8Value(code, 3, 8);
    case DType::kFloat8E5M2FNUZ:
      return code == 0x80 ? kNan : Float8Value(code, 2, 16);
    case DType::kFloat8E8M0FNU:
      return code == 0xff ? kNan : std::ldexp(1.0F, static_cast<int>(code) - 127);
    default:  // e5m2 is the upper byte of a float16.
      return (code & 0x7f) > 0x7c ? kNan : DecodeFloat16(static_cast<uint16_t>(code << 8));
  }
}

template <DType kDType>
float LookUpFloat8(uint8_t code) {
  static const std::array<float, 256> kValues = [] {
    std::array<float, 256> values{};
    for (unsigned i = 0; i < values.size(); ++i) values[i] = DecodeFloat8(kDType, i);
    return values;
  }();
  return kValues[code];
}

template <typename Stored, typename Real, typename Convert>
void DecodeEach(const std::byte* stored, size_t count, Real* out, Convert convert) {
  // At -O2 the compiler vectorizes only a loop of a known length, whose input cannot overlap its output.
  constexpr size_t kLanes = 8;
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    std::array<Stored, kLanes> lanes;
    std::memcpy(lanes.data(), stored + i * sizeof(Stored), sizeof(lanes));
    for (size_t lane = 0; lane < kLanes; ++lane) out[i + lane] = static_cast<Real>(convert(lanes[lane]));
  }
  for (; i < count; ++i) out[i] = static_cast<Real>(convert(LoadUnaligned<Stored>(stored + i * sizeof(Stored))));
}

template <typename Stored, typename Real>
void CastEach(const std::byte* stored, size_t count, Real* out) {
  DecodeEach<Stored>(stored, count, out, [](Stored value) { return value; });
}

}  // namespace

float DecodeFloat16(uint16_t bits) {
  const uint32_t sign = static_cast<uint32_t>(bits & 0x8000) << 16;
  const uint32_t shifted = static_cast<uint32_t>(bits & 0x7fff) << 13;
  const uint32_t not_finite = ((shifted + 0x800000) >> 28) * 0x7f800000;  // Only an exponent of all ones carries.
  // Scaling by 2^112 moves the exponent to float32's bias, and normalises subnormals on the way.
  return std::bit_cast<float>(std::bit_cast<uint32_t>(std::bit_cast<float>(sign | shifted) * 0x1p112F) | not_finite);
}

float DecodeBFloat16(uint16_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }

template <typename Real>
void Decode(DType dtype, const std::byte* stored, size_t count, Real* out) {
  switch (dtype) {
    case DType::kBool:
      return DecodeEach<uint8_t>(stored, count, out, [](uint8_t byte) { return byte != 0 ? 1 : 0; });
    case DType::kInt8:
      return CastEach<int8_t>(stored, count, out);
    case DType::kInt16:
      return CastEach<int16_t>(stored, count, out);
    case DType::kInt32:
      return CastEach<int32_t>(stored, count, out);
    case DType::kInt64:
      return CastEach<int64_t>(stored, count, out);
    case DType::kUInt8:
      return CastEach<uint8_t>(stored, count, out);
    case DType::kUInt16:
      return CastEach<uint16_t>(stored, count, out);
    case DType::kUInt32:
      return CastEach<uint32_t>(stored, count, out);
    case DType::kUInt64:
      return CastEach<uint64_t>(stored, count, out);
    case DType::kFloat8E4M3FN:
      return DecodeEach<uint8_t>(stored, count, out, LookUpFloat8<DType::kFloat8E4M3FN>);
    case DType::kFloat8E4M3FNUZ:
      return DecodeEach<uint8_t>(stored, count, out, LookUpFloat8<DType::kFloat8E4M3FNUZ>);
    case DType::kFloat8E5M2:
      return DecodeEach<uint8_t>(stored, count, out, LookUpFloat8<DType::kFloat8E5M2>);
    case DType::kFloat8E5M2FNUZ:
      return DecodeEach<uint8_t>(stored, count, out, LookUpFloat8<DType::kFloat8E5M2FNUZ>);
    case DType::kFloat8E8M0FNU:
      return DecodeEach<uint8_t>(stored, count, out, LookUpFloat8<DType::kFloat8E8M0FNU>);
    case DType::kHiFloat8:
      return DecodeEach<uint8_t>(stored, count, out, LookUpFloat8<DType::kHiFloat8>);
    case DType::kFloat16:
      return DecodeEach<uint16_t>(stored, count, out, [](uint16_t bits) { return DecodeFloat16(bits); });
    case DType::kBFloat16:
      return DecodeEach<uint16_t>(stored, count, out, DecodeBFloat16);
    case DType::kFloat32:
      return CastEach<float>(stored, count, out);
    case DType::kFloat64:
      return CastEach<double>(stored, count, out);
    case DType::kComplex32:
    case DType::kComplex64:
    case DType::kComplex128:
      throw std::logic_error("a complex tensor is decoded by its parts");
  }
}

template void Decode(DType, const std::byte*, size_t, float*);
template void Decode(DType, const std::byte*, size_t, double*);
template void Decode(DType, const std::byte*, size_t, long double*);

}  // namespace opdiff
