#include "report/html/packing.h"

#include <bit>
#include <cmath>

#include "base/format.h"
#include "formats/zip/deflate.h"

namespace opdiff::html {
namespace {

std::string Base64(std::string bytes) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const size_t padding = (3 - bytes.size() % 3) % 3;
  bytes.append(padding, '\0');
  std::string text(bytes.size() / 3 * 4, '\0');
  for (size_t group = 0; group < bytes.size() / 3; ++group) {
    uint32_t bits = 0;
    for (size_t i = 0; i < 3; ++i) bits = bits << 8 | static_cast<uint8_t>(bytes[3 * group + i]);
    for (size_t i = 0; i < 4; ++i) text[4 * group + i] = kDigits[bits >> (18 - 6 * i) & 63];
  }
  text.replace(text.size() - padding, padding, padding, '=');
  return text;
}

}  // namespace

std::string Pack(const Json& head, std::string_view columns) {
  std::string bytes = head.text() + "\n";
  bytes += columns;
  return Deflated(bytes);
}

std::string Block(std::string_view name, const std::string& packed) {
  return Format("<script type=\"application/octet-stream\" data-block=\"{}\">{}</script>\n", name, Base64(packed));
}

uint32_t Dictionary::Add(const Json& item) {
  const auto [found, added] = numbers_.try_emplace(item.text(), numbers_.size() + 1);
  if (added) items_.Append(item);
  return found->second;
}

void Table::StartRow() {
  ++rows_;
  next_ = 0;
}

void Table::Real(std::string_view column, double number) {
  constexpr uint32_t kNan = 0x7ff80000;
  constexpr uint64_t kHalfStep = uint64_t{1} << 31;
  const auto bits = std::bit_cast<uint64_t>(number);
  // Rounding the largest numbers up would make them infinite.
  const uint64_t rounded = std::abs(number) < 1e308 ? bits + kHalfStep : bits;
  Set(column, "real", std::isnan(number) ? kNan : static_cast<uint32_t>(rounded >> 32));
}

Json Table::Layout() const {
  const auto describe = [](const Column& column) { return Json::List({column.name, column.kind}); };
  return Json::Object({{"rows", rows_}, {"columns", Json::Each(columns_, describe)}});
}

void Table::AppendColumns(std::string& out) const {
  size_t at = out.size();
  out.resize(at + 4 * rows_ * columns_.size());
  char* const bytes = out.data();
  for (const Column& column : columns_) {
    for (int shift = 0; shift < 32; shift += 8) {
      for (const uint32_t word : column.words) bytes[at++] = static_cast<char>(word >> shift);
    }
  }
}

}  // namespace opdiff::html
