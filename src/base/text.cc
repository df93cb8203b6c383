#include "base/text.h"

#include <fmt/compile.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <cmath>

#include "base/format.h"

namespace opdiff {
namespace {

bool IsDigit(char c) { return c >= '0' && c <= '9'; }

// Removes the leading digits from `text`, and returns them without leading zeros.
std::string_view TakeNumber(std::string_view& text) {
  size_t end = 0;
  while (end < text.size() && IsDigit(text[end])) ++end;
  std::string_view number = text.substr(0, end);
  text.remove_prefix(end);
  number.remove_prefix(std::min(number.find_first_not_of('0'), number.size()));
  return number;
}

// It must be whole. The marks of direction count too: they make a terminal show a name backwards.
bool IsControl(std::string_view character) {
  if (character >= "\xe2\x80\xa8" && character <= "\xe2\x80\xae") return true;
  if (character >= "\xe2\x81\xa6" && character <= "\xe2\x81\xa9") return true;
  const auto first = static_cast<uint8_t>(character[0]);
  return first < 0x20 || first == 0x7f || (first == 0xc2 && static_cast<uint8_t>(character[1]) < 0xa0);
}

}  // namespace

bool NaturalLess(std::string_view a, std::string_view b) {
  // Names of one model begin alike, and only the number in which they part needs to be read as one.
  auto alike = static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  while (alike > 0 && IsDigit(a[alike - 1])) --alike;
  std::string_view left = a.substr(alike);
  std::string_view right = b.substr(alike);
  while (!left.empty() && !right.empty()) {
    if (IsDigit(left[0]) && IsDigit(right[0])) {
      const std::string_view x = TakeNumber(left);
      const std::string_view y = TakeNumber(right);
      if (x != y) return x.size() != y.size() ? x.size() < y.size() : x < y;
    } else if (left[0] != right[0]) {
      return static_cast<uint8_t>(left[0]) < static_cast<uint8_t>(right[0]);
    } else {
      left.remove_prefix(1);
      right.remove_prefix(1);
    }
  }
  return left.empty() && right.empty() ? a < b : left.empty();
}

std::optional<int64_t> ParseCount(std::string_view digits) {
  if (digits.empty() || !IsDigit(digits[0])) return std::nullopt;
  int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  if (error != std::errc() || end != digits.end()) return std::nullopt;
  return value;
}

std::optional<double> ParseReal(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

std::string Lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::string_view Trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t")));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find(separator);
    pieces.push_back(text.substr(0, end));
  }
  return pieces;
}

std::vector<std::string_view> SplitTrimmed(std::string_view text, char separator) {
  std::vector<std::string_view> pieces = Split(text, separator);
  for (std::string_view& piece : pieces) piece = Trimmed(piece);
  return pieces;
}

void AppendInteger(std::string& out, int64_t value) {
  char digits[24];
  out.append(digits, static_cast<size_t>(std::to_chars(digits, std::end(digits), value).ptr - digits));
}

void AppendFloat(std::string& out, double value) {
  if (std::isnan(value)) {
    out += "nan";
    return;
  }
  // fmt changes to an exponent where Python does, and is a fifth faster than std::to_chars.
  char digits[32];
  out.append(digits, static_cast<size_t>(fmt::format_to(digits, FMT_COMPILE("{}"), value) - digits));
  if (std::abs(value) < 1e16 && value == std::trunc(value)) out += ".0";
}

size_t Utf8Length(std::string_view text) {
  if (text.empty()) return 0;
  const auto first = static_cast<uint8_t>(text[0]);
  if (first < 0x80) return 1;
  const auto length = static_cast<size_t>(std::countl_one(first));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = first & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto next = static_cast<uint8_t>(text[i]);
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3fU);
  }
  constexpr uint32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  return code < kSmallest[length] || code > 0x10ffff || surrogate ? 0 : length;
}

std::string Printable(std::string_view text, size_t max_characters) {
  std::string safe;
  std::vector<size_t> starts;
  while (!text.empty()) {
    starts.push_back(safe.size());
    const size_t length = Utf8Length(text);
    if (length == 0 || IsControl(text.substr(0, length))) {
      safe += Format("\\x{:02x}", static_cast<uint8_t>(text[0]));
      text.remove_prefix(1);
    } else {
      safe += text.substr(0, length);
      text.remove_prefix(length);
    }
  }
  if (starts.size() <= max_characters) return safe;
  const size_t kept = std::max<size_t>(max_characters, 5) / 2 - 1;
  return safe.substr(0, starts[kept]) + "..." + safe.substr(starts[starts.size() - kept]);
}

std::string Grouped(uint64_t count) {
  std::string digits = std::to_string(count);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

std::string Counted(uint64_t count, std::string_view noun) {
  return Format("{} {}{}", Grouped(count), noun, count == 1 ? "" : "s");
}

std::string Listed(const std::vector<std::string>& items, size_t max_items) {
  const size_t shown = std::min(items.size(), max_items);
  std::string list;
  for (size_t i = 0; i < shown; ++i) {
    if (i > 0) list += i + 1 == items.size() ? " and " : ", ";
    list += items[i];
  }
  if (shown < items.size()) list += Format(" and {} more", Grouped(items.size() - shown));
  return list;
}

void AddMessages(const std::vector<std::string>& more, std::vector<std::string>& messages) {
  for (const std::string& message : more) {
    if (std::find(messages.begin(), messages.end(), message) == messages.end()) messages.push_back(message);
  }
}

bool StaysInFolder(std::string_view relative) {
  // The system would end the path at a NUL.
  if (relative.empty() || relative.starts_with('/') || Contains(relative, {"\0", 1})) return false;
  return !Contains(relative, "..") || std::ranges::count(Split(relative, '/'), "..") == 0;
}

std::string AsFileName(std::string text) {
  for (char& c : text) {
    if (c == '/' || static_cast<uint8_t>(c) < 0x20) c = '_';
  }
  if (text.empty() || text.starts_with('.')) text.insert(text.begin(), '_');
  return text;
}

std::string ShellWord(std::string_view word) {
  const auto plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || Contains("_-+=./:,@%", {&c, 1});
  };
  if (!word.empty() && std::all_of(word.begin(), word.end(), plain)) return std::string(word);
  std::string quoted = "'";
  for (const char c : Printable(word)) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

}  // namespace opdiff
