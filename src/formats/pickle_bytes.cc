#include "formats/pickle_bytes.h"

#include "base/format.h"
#include "formats/byte_cursor.h"
#include "formats/stream_source.h"

namespace opdiff {
namespace {

// Before protocol 3, bytes travel as the UTF-8 of the characters U+0000 to U+00FF.
class Latin1Decoder final : public StreamDecoder {
 public:
  explicit Latin1Decoder(ByteRange text) : text_(std::move(text)) {}

  bool done() const { return cursor_.AtEnd(); }

  std::byte NextByte() {
    const uint8_t first = cursor_.Byte();
    if (first < 0x80) return std::byte{first};
    const uint8_t second = cursor_.Byte();
    if ((first & 0xfe) != 0xc2 || (second & 0xc0) != 0x80) {
      FailDamaged(*text_.source, Format("the pickle has an invalid character before byte {}", cursor_.offset()));
    }
    return static_cast<std::byte>(first << 6 | (second & 0x3f));
  }

  void Next(size_t count, std::byte* out) override {
    for (size_t i = 0; i < count; ++i) out[i] = NextByte();
  }

 private:
  ByteRange text_;
  ByteCursor cursor_{text_};
};

ByteRange DecodeLatin1(const ByteRange& text) {
  uint64_t size_bytes = 0;
  for (Latin1Decoder decoder(text); !decoder.done(); decoder.NextByte()) ++size_bytes;
  return WholeOf(
      MakeStreamSource(text.source->name(), size_bytes, [text] { return std::make_unique<Latin1Decoder>(text); }));
}

}  // namespace

std::optional<ByteRange> PickleBytes::Open(const PickleValue& value) {
  const auto& source = pickle_.range().source;
  if (value.kind == PickleKind::kBytes) return ByteRange{source, value.offset_bytes, value.size_bytes};
  if (value.Is(PickleKind::kCall, "__builtin__.bytes") && value.arguments->items.empty()) return ByteRange{source};
  const PickleValue& text = value.argument(0);
  if (!value.Is(PickleKind::kCall, "_codecs.encode") || text.kind != PickleKind::kString) return std::nullopt;
  ByteRange& decoded = decoded_[&text];
  if (!decoded.source) decoded = DecodeLatin1({source, text.offset_bytes, text.size_bytes});
  return decoded;
}

}  // namespace opdiff
