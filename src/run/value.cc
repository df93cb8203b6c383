#include "run/value.h"

#include <charconv>
#include <cmath>
#include <limits>

#include "base/format.h"
#include "base/text.h"

namespace opdiff {

Scalar Scalar::Float(double value) {
  Scalar scalar(Type::kFloat, 0);
  scalar.real_ = value;
  return scalar;
}

Scalar Scalar::Text(std::string_view text, Type type) {
  Scalar scalar(type, 0);
  scalar.text_ = text.data();
  scalar.size_ = static_cast<uint32_t>(text.size());
  return scalar;
}

double Scalar::WideNumber() const {
  double value = std::numeric_limits<double>::infinity();
  std::from_chars(text_, text_ + size_, value);
  return value;
}

void Scalar::AppendTo(std::string& out) const {
  switch (type_) {
    case Type::kNone:
      out += "None";
      break;
    case Type::kBool:
      out += integer_ != 0 ? "True" : "False";
      break;
    case Type::kInteger:
      AppendInteger(out, integer_);
      break;
    case Type::kFloat:
      AppendFloat(out, real_);
      break;
    default:
      out += text();
  }
}

std::string Scalar::ToString() const {
  std::string text;
  AppendTo(text);
  return text;
}

bool Scalar::operator==(const Scalar& other) const {
  if (type_ == Type::kFloat || other.type_ == Type::kFloat) {
    const std::optional<double> a = Number();
    const std::optional<double> b = other.Number();
    return a && b && (*a == *b || (std::isnan(*a) && std::isnan(*b)));
  }
  if (HasText() || other.HasText()) return type_ == other.type_ && text() == other.text();
  return IsNone() == other.IsNone() && integer_ == other.integer_;
}

void AppendPythonString(std::string& out, std::string_view text) {
  const char quote = Contains(text, "'") && !Contains(text, "\"") ? '"' : '\'';
  out += quote;
  for (const char c : text) {
    if (c == quote || c == '\\') {
      out += {'\\', c};
    } else if (c == '\n' || c == '\t' || c == '\r') {
      out += {'\\', c == '\n' ? 'n' : c == '\t' ? 't' : 'r'};
    } else if (static_cast<uint8_t>(c) < 0x20) {
      out += Format("\\x{:02x}", static_cast<int>(c));
    } else {
      out += c;
    }
  }
  out += quote;
}

}  // namespace opdiff
