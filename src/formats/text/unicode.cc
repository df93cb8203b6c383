#include "formats/text/unicode.h"

#include <algorithm>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"

namespace opdiff {
namespace {

enum class Encoding : uint8_t { kUtf8, kMarkedUtf8, kUtf16Little, kUtf16Big, kOtherWide };

Encoding EncodingOf(std::string_view start) {
  using namespace std::string_view_literals;
  if (start.starts_with("\xEF\xBB\xBF")) return Encoding::kMarkedUtf8;
  if (start.starts_with("\xFF\xFE\0\0"sv) || start.starts_with("\0\0\xFE\xFF"sv)) return Encoding::kOtherWide;
  if (start.starts_with("\xFF\xFE")) return Encoding::kUtf16Little;
  if (start.starts_with("\xFE\xFF")) return Encoding::kUtf16Big;
  const auto is_wide_ascii = [&](size_t at) { return (start[at] == 0) != (start[at + 1] == 0); };
  const bool unmarked = start.size() >= 4 && is_wide_ascii(0) && is_wide_ascii(2);
  return unmarked ? Encoding::kOtherWide : Encoding::kUtf8;
}

class Utf16Decoder {
 public:
  explicit Utf16Decoder(bool big_endian) : low_byte_(big_endian ? 1 : 0) {}

  // A character may straddle two pieces.
  std::string Decode(std::string_view bytes) {
    std::string text;
    for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
      const char32_t low = static_cast<uint8_t>(bytes[at + low_byte_]);
      const char32_t high = static_cast<uint8_t>(bytes[at + 1 - low_byte_]);
      const char32_t unit = high << 8 | low;
      if ((unit & 0xFC00) == 0xD800) {
        high_surrogate_ = unit & 0x3FF;
      } else {
        AppendUtf8(text, (unit & 0xFC00) == 0xDC00 ? 0x10000 + (high_surrogate_ << 10 | (unit & 0x3FF)) : unit);
      }
    }
    return text;
  }

 private:
  size_t low_byte_;
  char32_t high_surrogate_ = 0;
};

}  // namespace

void AppendUtf8(std::string& out, char32_t character) {
  constexpr uint8_t kLeads[] = {0, 0xC0, 0xE0, 0xF0};
  const int trailing = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  out += static_cast<char>(kLeads[trailing] | character >> (6 * trailing));
  for (int i = trailing - 1; i >= 0; --i) out += static_cast<char>(0x80 | (character >> (6 * i) & 0x3F));
}

bool IsUtf8(std::string_view text) {
  while (!text.empty()) {
    const size_t length = static_cast<uint8_t>(text[0]) < 0x80 ? 1 : Utf8Length(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

bool IsWideText(const ByteSource& source) { return EncodingOf(source.FirstBytes(4)) >= Encoding::kUtf16Little; }

void ReadText(const ByteSource& source, const std::function<void(std::string_view)>& take) {
  constexpr uint64_t kPieceBytes = 1 << 20;
  const Encoding encoding = EncodingOf(source.FirstBytes(4));
  if (encoding == Encoding::kOtherWide) {
    Fail("{}: starts as UTF-32 does, or UTF-16 without a byte-order mark; save it as UTF-8", source.name());
  }
  const bool wide = encoding >= Encoding::kUtf16Little;
  const uint64_t mark_bytes = wide ? 2 : encoding == Encoding::kMarkedUtf8 ? 3 : 0;
  Utf16Decoder decoder(encoding == Encoding::kUtf16Big);
  for (uint64_t offset = mark_bytes; offset < source.size_bytes(); offset += kPieceBytes) {
    const std::string bytes = source.ReadString(offset, std::min(kPieceBytes, source.size_bytes() - offset));
    wide ? take(decoder.Decode(bytes)) : take(bytes);
  }
}

std::string ReadWholeText(const ByteSource& source) {
  if (source.size_bytes() > kMaxHeaderBytes) {
    Fail("{}: has over {} MiB, too much {}", source.name(), kMaxHeaderBytes >> 20,
         IsWideText(source) ? "for UTF-16; save it as UTF-8" : "for such a text file; check the path");
  }
  std::string text;
  ReadText(source, [&](std::string_view piece) { text += piece; });
  return text;
}

std::string JsonObjectHead(const ByteSource& source) {
  constexpr uint64_t kHeadBytes = 4 << 10;
  std::string head = source.FirstBytes(kHeadBytes);
  if (EncodingOf(head) >= Encoding::kUtf16Little) std::erase(head, '\0');
  const size_t first = head.find_first_not_of("\xEF\xBB\xBF\xFE\xFF \t\r\n");
  return first < head.size() && head[first] == '{' ? head.substr(first) : "";
}

}  // namespace opdiff
