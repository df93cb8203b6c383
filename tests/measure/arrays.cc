#include "measure/arrays.h"

#include <cmath>
#include <limits>
#include <map>
#include <random>

#include "support/tensor_values.h"

namespace opdiff {
namespace {

enum class Specials { kIeee, kAllOnesIsNan, kNegativeZeroIsNan };

struct SmallFloat {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;
};

const std::map<DType, SmallFloat>& SmallFloats() {
  static const std::map<DType, SmallFloat> kFormats = {
      {DType::kFloat8E4M3FN, {4, 3, 7, Specials::kAllOnesIsNan}},
      {DType::kFloat8E4M3FNUZ, {4, 3, 8, Specials::kNegativeZeroIsNan}},
      {DType::kFloat8E5M2, {5, 2, 15, Specials::kIeee}},
      {DType::kFloat8E5M2FNUZ, {5, 2, 16, Specials::kNegativeZeroIsNan}},
      {DType::kFloat8E8M0FNU, {8, 0, 127, Specials::kAllOnesIsNan}},
      {DType::kFloat16, {5, 10, 15, Specials::kIeee}},
      {DType::kBFloat16, {8, 7, 127, Specials::kIeee}},
  };
  return kFormats;
}

double ValueOf(const SmallFloat& format, int code) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const int mantissas = 1 << format.mantissa_bits;
  const int exponents = 1 << format.exponent_bits;
  const int magnitude = code % (exponents * mantissas);
  const int exponent = magnitude / mantissas;
  const double fraction = static_cast<double>(magnitude % mantissas) / mantissas;
  const double sign = code == magnitude ? 1 : -1;
  if (format.specials == Specials::kAllOnesIsNan && magnitude == exponents * mantissas - 1) return kNan;
  if (format.specials == Specials::kNegativeZeroIsNan && magnitude == 0 && sign < 0) return kNan;
  if (format.specials == Specials::kIeee && exponent == exponents - 1) {
    return fraction == 0 ? sign * std::numeric_limits<double>::infinity() : kNan;
  }
  // A format without a mantissa has no subnormals, and so no zero.
  if (exponent == 0 && mantissas > 1) return sign * fraction * std::exp2(1 - format.bias);
  return sign * (1 + fraction) * std::exp2(exponent - format.bias);
}

// After the sign comes a prefix that says how many exponent bits follow; the first of those is the exponent's sign.
double HiFloat8(int code) {
  const int low = code & 0x7f;
  const double sign = code == low ? 1 : -1;
  if (low == 0) return code == 0 ? 0 : std::numeric_limits<double>::quiet_NaN();
  if (low == 0x6f) return sign * std::numeric_limits<double>::infinity();
  if (low < 8) return sign * std::exp2(low - 23);
  if (low < 16) return sign * (1 + (low % 8) / 8.0);
  const int exponent_bits = low < 32 ? 1 : 1 + low / 32;
  const int mantissas = low < 64 ? 8 : low < 96 ? 4 : 2;
  const int half = 1 << (exponent_bits - 1);
  const int field = low / mantissas % (2 * half);
  const int exponent = (half + field % half) * (field < half ? 1 : -1);
  return sign * std::exp2(exponent) * (1 + static_cast<double>(low % mantissas) / mantissas);
}

double ValueOf(DType dtype, int code) {
  return dtype == DType::kHiFloat8 ? HiFloat8(code) : ValueOf(SmallFloats().at(dtype), code);
}

struct Codes {
  std::map<double, int> by_value;
  int nan = 0;
};

const Codes& CodesOf(DType dtype) {
  static std::map<DType, Codes> all;
  const auto [entry, is_new] = all.try_emplace(dtype);
  for (int code = 0; is_new && code < 1 << 8 * SizeOf(dtype); ++code) {
    const double value = ValueOf(dtype, code);
    if (std::isnan(value)) {
      entry->second.nan = code;
    } else {
      entry->second.by_value.emplace(value, code);
    }
  }
  return entry->second;
}

// Appends the low bytes of `stored`.
template <typename Stored>
Stored Append(Stored stored, DType dtype, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&stored), SizeOf(dtype));
  return stored;
}

// Appends a real number, and returns the value that it became.
long double Store(DType dtype, long double value, std::string& bytes) {
  if (dtype == DType::kFloat64) return Append(static_cast<double>(value), dtype, bytes);
  if (dtype == DType::kFloat32) return Append(static_cast<float>(value), dtype, bytes);
  if (dtype == DType::kBool) return Append(value > 0 ? 1 : 0, dtype, bytes);
  if (Info(dtype).kind == NumberKind::kSigned) return Append(static_cast<int64_t>(value), dtype, bytes);
  if (Info(dtype).kind == NumberKind::kUnsigned) return Append(static_cast<uint64_t>(std::abs(value)), dtype, bytes);
  const Codes& codes = CodesOf(dtype);
  auto above = codes.by_value.lower_bound(static_cast<double>(value));
  if (above == codes.by_value.end()) --above;
  return ValueOf(dtype, Append(std::isnan(value) ? codes.nan : above->second, dtype, bytes));
}

// The standard distributions differ between libraries, but the engine does not.
double Uniform(std::mt19937_64& engine) { return static_cast<double>(engine() >> 11) * 0x1p-52 - 1; }

}  // namespace

TensorPtr Array::ToTensor() const { return MakeMemoryTensor(dtype, {static_cast<int64_t>(values.size())}, bytes); }

Array MakeArray(DType dtype, const Values& values) {
  Array array{dtype};
  for (const Element& value : values) {
    const long double real = Store(Info(dtype).part, value.real(), array.bytes);
    array.values.emplace_back(real, IsComplex(dtype) ? Store(Info(dtype).part, value.imag(), array.bytes) : 0);
  }
  return array;
}

Array EveryPattern(DType dtype) {
  Array array{dtype};
  for (int code = 0; code < 1 << 8 * SizeOf(dtype); ++code) {
    array.values.emplace_back(ValueOf(dtype, Append(code, dtype, array.bytes)));
  }
  return array;
}

Values RandomValues(size_t count, long double magnitude, uint64_t seed) {
  std::mt19937_64 engine(seed);
  Values values(count);
  for (Element& value : values) value = Element{Uniform(engine), Uniform(engine)} * magnitude;
  return values;
}

Values Perturbed(Values values, uint64_t seed) {
  std::mt19937_64 engine(seed);
  for (size_t i = 0; i < values.size(); ++i) {
    if (i % 5 != 4) values[i] *= 1 + 0.01 * Uniform(engine);
  }
  return values;
}

}  // namespace opdiff
