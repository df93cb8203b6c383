#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "run/scalar.h"
#include "tensor/dtype.h"
#include "tensor/shape.h"

namespace opdiff {

// An index that points nowhere.
inline constexpr uint32_t kNoIndex = UINT32_MAX;

enum class Role : uint8_t { kInput, kParameter, kOutput };

enum class ValueKind : uint8_t {
  kNone,    // Python's None.
  kTensor,  // Or an array.
  kOther,   // A number, a string, a slice, a device and so on.
};

// What many values have in common. A run holds each distinct one once.
struct Signature {
  ValueKind kind = ValueKind::kNone;
  std::string_view type;        // As recorded: "torch.Tensor", "int", "slice".
  std::string_view dtype_name;  // As recorded: "torch.float32", "Float32".
  std::optional<DType> dtype;   // Nothing if we do not know the name.
  Shape shape;
  uint64_t elements = 0;
};

enum Statistic : uint8_t { kMax, kMin, kMean, kNorm };
inline constexpr size_t kStatisticCount = 4;

// One input, parameter or output of an operator. Its texts belong to the run.
struct Value {
  const Signature* signature = nullptr;
  std::string_view slot;  // Its place among those of its role: "0", "1.0", "dim", "weight". May be empty.
  std::array<Scalar, kStatisticCount> statistics;  // Of a tensor, as recorded.
  Scalar scalar;                                   // Of ValueKind::kOther.
  std::string_view checksum;
  std::string_view file;         // Where its elements are, if they were kept.
  uint32_t id = 0;               // Counts the run's values in order.
  uint32_t op = 0;               // Index of its operator.
  uint32_t producer = kNoIndex;  // The id of the output that this input is, where the format says.
  Role role = Role::kInput;
  std::optional<bool> requires_grad;

  bool IsTensor() const { return signature->kind == ValueKind::kTensor; }
  bool IsNone() const { return signature->kind == ValueKind::kNone; }
  const Shape& shape() const { return signature->shape; }
  uint64_t elements() const { return signature->elements; }
  std::optional<DType> dtype() const { return signature->dtype; }
  // Our name for it, or else the recorded one.
  std::string_view DTypeName() const { return signature->dtype ? Name(*signature->dtype) : signature->dtype_name; }
  bool HasStatistics() const {
    return !(statistics[kMax].IsNone() && statistics[kMin].IsNone() && statistics[kMean].IsNone() &&
             statistics[kNorm].IsNone());
  }
};

inline bool HoldsIntegers(const Value& value) { return value.dtype() && IsExact(*value.dtype()); }
inline bool HoldsFloats(const Value& value) { return value.dtype() && !IsExact(*value.dtype()); }

}  // namespace opdiff
