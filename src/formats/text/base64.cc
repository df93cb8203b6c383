#include "formats/text/base64.h"

#include <algorithm>
#include <array>

#include "base/format.h"

namespace opdiff {
namespace {

constexpr uint8_t kNoDigit = 0x80;

constexpr std::array<uint8_t, 256> kDigits = [] {
  constexpr std::string_view kAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::array<uint8_t, 256> digits{};
  digits.fill(kNoDigit);
  for (size_t i = 0; i < kAlphabet.size(); ++i) digits[static_cast<uint8_t>(kAlphabet[i])] = static_cast<uint8_t>(i);
  return digits;
}();

// Four characters make a group of three bytes, so any range can be decoded by itself.
class Base64Source final : public ByteSource {
 public:
  Base64Source(std::string name, ByteRange text) : name_(std::move(name)), text_(std::move(text)) {
    if (text_.size_bytes == 0 || text_.size_bytes % 4 != 0)
      FailDamaged(*this, Format("its base64 has {} characters, which is no multiple of 4", text_.size_bytes));
    const std::string end = text_.source->ReadString(text_.offset_bytes + text_.size_bytes - 2, 2);
    padding_ = end == "==" ? 2 : end[1] == '=' ? 1 : 0;
  }

  const std::string& name() const override { return name_; }
  uint64_t size_bytes() const override { return text_.size_bytes / 4 * 3 - padding_; }

 private:
  void ReadChecked(uint64_t offset, size_t count, void* out) const override {
    constexpr uint64_t kPieceBytes = 192 << 10;
    for (size_t done = 0; done < count; done += kPieceBytes) {
      const uint64_t first = offset + done;
      const uint64_t size = std::min<uint64_t>(kPieceBytes, count - done);
      std::memcpy(static_cast<char*>(out) + done, Decode(first / 3, (first + size + 2) / 3).data() + first % 3, size);
    }
  }

  // The result starts with the bytes of these groups.
  std::string Decode(uint64_t first_group, uint64_t end_group) const {
    const uint64_t start = text_.offset_bytes + 4 * first_group;
    std::string text = text_.source->ReadString(start, 4 * (end_group - first_group));
    if (4 * end_group == text_.size_bytes) text.replace(text.size() - padding_, padding_, padding_, 'A');
    char* const data = text.data();
    for (size_t group = 0; group < end_group - first_group; ++group) {
      const auto digit = [&](size_t i) -> uint32_t { return kDigits[static_cast<uint8_t>(data[4 * group + i])]; };
      if (((digit(0) | digit(1) | digit(2) | digit(3)) & kNoDigit) != 0)
        FailDamaged(*this, Format("the text at byte {} is no base64", start + 4 * group));
      const uint32_t bits = digit(0) << 18 | digit(1) << 12 | digit(2) << 6 | digit(3);
      for (size_t i = 0; i < 3; ++i) data[3 * group + i] = static_cast<char>(bits >> (16 - 8 * i));
    }
    return text;
  }

  std::string name_;
  ByteRange text_;
  size_t padding_ = 0;
};

}  // namespace

std::shared_ptr<const ByteSource> MakeBase64Source(std::string name, ByteRange text) {
  return std::make_shared<Base64Source>(std::move(name), std::move(text));
}

}  // namespace opdiff
