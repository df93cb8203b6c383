#include "formats/unicode.h"

#include <algorithm>

namespace opdiff {

void AppendUtf8(std::string& out, char32_t character) {
  constexpr uint8_t kLeads[] = {0, 0xC0, 0xE0, 0xF0};
  const int trailing = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  out += static_cast<char>(kLeads[trailing] | character >> (6 * trailing));
  for (int i = trailing - 1; i >= 0; --i) out += static_cast<char>(0x80 | (character >> (6 * i) & 0x3F));
}

void ReadText(const ByteSource& source, const std::function<void(std::string_view)>& take) {
  constexpr uint64_t kPieceBytes = 1 << 20;
  const std::string mark = source.ReadString(0, std::min<uint64_t>(3, source.size_bytes()));
  const size_t low_byte = mark.starts_with("\xFE\xFF") ? 1 : 0;
  const bool wide = low_byte == 1 || mark.starts_with("\xFF\xFE");
  char32_t high_surrogate = 0;
  for (uint64_t offset = wide                     ? 2
                         : mark == "\xEF\xBB\xBF" ? 3
                                                  : 0;
       offset < source.size_bytes(); offset += kPieceBytes) {
    const std::string bytes = source.ReadString(offset, std::min(kPieceBytes, source.size_bytes() - offset));
    std::string narrow;
    for (size_t at = 0; wide && at + 1 < bytes.size(); at += 2) {
      const char32_t unit = static_cast<uint8_t>(bytes[at + low_byte]) | static_cast<uint8_t>(bytes[at + 1 - low_byte])
                                                                             << 8;
      if ((unit & 0xFC00) == 0xD800) {
        high_surrogate = unit & 0x3FF;
      } else {
        AppendUtf8(narrow, (unit & 0xFC00) == 0xDC00 ? 0x10000 + (high_surrogate << 10 | (unit & 0x3FF)) : unit);
      }
    }
    take(wide ? narrow : bytes);
  }
}

}  // namespace opdiff
