#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tensor/dtype.h"
#include "tensor/shape.h"

namespace opdiff {

// An argument or a statistic as Python recorded it: 1, 1.0, True and "1" stay apart. It does not own its text.
class Scalar {
 public:
  // kWideInteger (beyond 64 bits), kList and kDict are held as Python would print them.
  enum class Type : uint8_t { kNone, kBool, kInteger, kFloat, kWideInteger, kText, kList, kDict };

  Scalar() = default;
  static Scalar Bool(bool value) { return {Type::kBool, value ? 1 : 0}; }
  static Scalar Integer(int64_t value) { return {Type::kInteger, value}; }
  static Scalar Float(double value);
  static Scalar Text(std::string_view text, Type type = Type::kText);

  Type type() const { return type_; }
  bool IsNone() const { return type_ == Type::kNone; }
  bool HasText() const { return type_ >= Type::kWideInteger; }
  // Empty unless HasText().
  std::string_view text() const { return HasText() ? std::string_view(text_, size_) : std::string_view(); }
  // Only for a bool or an integer.
  int64_t integer() const { return integer_; }
  // The value of a bool, an integer or a float.
  std::optional<double> Number() const {
    if (type_ == Type::kFloat) return real_;
    if (type_ == Type::kBool || type_ == Type::kInteger) return static_cast<double>(integer_);
    if (type_ == Type::kWideInteger) return WideNumber();
    return std::nullopt;
  }

  // As Python's str().
  void AppendTo(std::string& out) const;
  std::string ToString() const;

  // Numbers are equal by value, whatever their type, and NaN equals NaN.
  bool operator==(const Scalar& other) const;

 private:
  Scalar(Type type, int64_t integer) : type_(type), integer_(integer) {}

  double WideNumber() const;

  Type type_ = Type::kNone;
  uint32_t size_ = 0;
  union {
    int64_t integer_ = 0;
    double real_;
    const char* text_;
  };
};

// As Python's repr() of a string.
void AppendPythonString(std::string& out, std::string_view text);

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
