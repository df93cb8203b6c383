#include "tensor/dtype.h"

#include <array>
#include <cmath>
#include <string>

#include "base/text.h"

namespace opdiff {
namespace {

constexpr std::array<DTypeInfo, kDTypeCount> kInfos = {{
    {"bool", NumberKind::kBool, 1, 0, DType::kBool},
    {"int8", NumberKind::kSigned, 1, 0, DType::kInt8},
    {"int16", NumberKind::kSigned, 2, 0, DType::kInt16},
    {"int32", NumberKind::kSigned, 4, 0, DType::kInt32},
    {"int64", NumberKind::kSigned, 8, 0, DType::kInt64},
    {"uint8", NumberKind::kUnsigned, 1, 0, DType::kUInt8},
    {"uint16", NumberKind::kUnsigned, 2, 0, DType::kUInt16},
    {"uint32", NumberKind::kUnsigned, 4, 0, DType::kUInt32},
    {"uint64", NumberKind::kUnsigned, 8, 0, DType::kUInt64},
    {"float8_e4m3fn", NumberKind::kFloat, 1, 4, DType::kFloat8E4M3FN},
    {"float8_e4m3fnuz", NumberKind::kFloat, 1, 4, DType::kFloat8E4M3FNUZ},
    {"float8_e5m2", NumberKind::kFloat, 1, 3, DType::kFloat8E5M2},
    {"float8_e5m2fnuz", NumberKind::kFloat, 1, 3, DType::kFloat8E5M2FNUZ},
    {"float8_e8m0fnu", NumberKind::kFloat, 1, 1, DType::kFloat8E8M0FNU},
    {"hifloat8", NumberKind::kFloat, 1, 4, DType::kHiFloat8},
    {"float16", NumberKind::kFloat, 2, 11, DType::kFloat16},
    {"bfloat16", NumberKind::kFloat, 2, 8, DType::kBFloat16},
    {"float32", NumberKind::kFloat, 4, 24, DType::kFloat32},
    {"float64", NumberKind::kFloat, 8, 53, DType::kFloat64},
    {"complex32", NumberKind::kComplex, 4, 11, DType::kFloat16},
    {"complex64", NumberKind::kComplex, 8, 24, DType::kFloat32},
    {"complex128", NumberKind::kComplex, 16, 53, DType::kFloat64},
}};

}  // namespace

const DTypeInfo& Info(DType dtype) { return kInfos[static_cast<size_t>(dtype)]; }

double UnitRoundoff(DType dtype) { return IsExact(dtype) ? 0 : std::ldexp(1.0, -Info(dtype).precision_bits); }

std::optional<DType> ParseDType(std::string_view name) {
  std::string plain = Lowercase(name.substr(name.rfind('.') + 1));
  if (plain == "bool_") plain = "bool";
  for (size_t i = 0; i < kDTypeCount; ++i) {
    if (kInfos[i].name == plain) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace opdiff
