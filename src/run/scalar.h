#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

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

}  // namespace opdiff
