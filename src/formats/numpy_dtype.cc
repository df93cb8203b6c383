#include "formats/numpy_dtype.h"

#include <utility>

#include "base/format.h"
#include "base/text.h"

namespace opdiff {
namespace {

constexpr std::pair<std::string_view, DType> kCodes[] = {
    {"b1", DType::kBool},      {"i1", DType::kInt8},        {"i2", DType::kInt16},   {"i4", DType::kInt32},
    {"i8", DType::kInt64},     {"u1", DType::kUInt8},       {"u2", DType::kUInt16},  {"u4", DType::kUInt32},
    {"u8", DType::kUInt64},    {"f2", DType::kFloat16},     {"f4", DType::kFloat32}, {"f8", DType::kFloat64},
    {"c8", DType::kComplex64}, {"c16", DType::kComplex128},
};

std::string_view ContentOf(std::string_view code) {
  if (code == "V1") return "one-byte values that may be float8, int4 or other";
  if (code.starts_with('U') || code.starts_with('S')) return "strings";
  if (code.starts_with('O')) return "Python objects";
  if (code.starts_with('M') || code.starts_with('m')) return "times";
  if (code.starts_with('V')) return "records";
  return "an unsupported type";
}

}  // namespace

std::optional<DType> ParseNumpyCode(std::string_view code) {
  for (const auto& [known, dtype] : kCodes) {
    if (code == known) return dtype;
  }
  // The codes that ml_dtypes gives to these two.
  if (code == "V2") return DType::kBFloat16;
  if (code == "f1") return DType::kFloat8E5M2;
  return std::nullopt;
}

std::string DescribeNumpyArray(std::string_view code) {
  return Format("an array of {} (dtype {})", ContentOf(code), Printable(code.substr(0, 20)));
}

std::optional<std::string_view> NumpyCode(DType dtype) {
  for (const auto& [code, known] : kCodes) {
    if (dtype == known) return code;
  }
  return std::nullopt;
}

}  // namespace opdiff
