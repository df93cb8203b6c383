#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace opdiff {

enum class DType : uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat8E4M3FN,
  kFloat8E4M3FNUZ,
  kFloat8E5M2,
  kFloat8E5M2FNUZ,
  kFloat8E8M0FNU,
  kHiFloat8,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex32,
  kComplex64,
  kComplex128,
};
inline constexpr size_t kDTypeCount = static_cast<size_t>(DType::kComplex128) + 1;

enum class NumberKind : uint8_t { kBool, kSigned, kUnsigned, kFloat, kComplex };

struct DTypeInfo {
  std::string_view name;  // As PyTorch spells it, without "torch.".
  NumberKind kind;
  uint8_t size_bytes;
  uint8_t precision_bits;  // Of a float's significand, with the hidden bit; 0 for integers.
  DType part;              // The type of each half of a complex number; otherwise the type itself.
};

const DTypeInfo& Info(DType dtype);

inline std::string_view Name(DType dtype) { return Info(dtype).name; }
inline size_t SizeOf(DType dtype) { return Info(dtype).size_bytes; }
inline bool IsFloat(DType dtype) { return Info(dtype).kind == NumberKind::kFloat; }
inline bool IsComplex(DType dtype) { return Info(dtype).kind == NumberKind::kComplex; }
// Integers and bool: types that do not round.
inline bool IsExact(DType dtype) { return Info(dtype).precision_bits == 0; }

// The largest relative error of one rounding to this type: 2^-8 for bfloat16, 0 for integers.
double UnitRoundoff(DType dtype);

// Accepts the spellings of PyTorch (torch.float32), MindSpore (Float32) and NumPy (float32).
std::optional<DType> ParseDType(std::string_view name);

}  // namespace opdiff
