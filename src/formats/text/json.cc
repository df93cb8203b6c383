#include "formats/text/json.h"

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <utility>

#include "base/format.h"
#include "base/text.h"
#include "formats/text/unicode.h"

namespace opdiff {
namespace {

constexpr uint64_t kBufferBytes = 64 << 10;

// Bytes [offset, offset + count) of a source, one buffer at a time.
class Buffers {
 public:
  Buffers(const ByteSource& source, uint64_t offset, uint64_t count, Progress* progress)
      : source_(source),
        buffer_(std::make_unique_for_overwrite<char[]>(std::min(count, kBufferBytes) + 1)),
        end_offset_(offset),
        limit_(offset + count),
        progress_(progress) {}

  uint64_t end_offset() const { return end_offset_; }
  bool exhausted() const { return end_offset_ == limit_; }

  // A NUL follows it. It is empty after the last.
  [[gnu::noinline]] std::string_view Next() {
    const size_t count = std::min(limit_ - end_offset_, kBufferBytes);
    if (count > 0) source_.Read(end_offset_, count, buffer_.get());
    if (progress_ != nullptr) {
      progress_->bytes_done += count;
      progress_->ThrowIfInterrupted();
    }
    end_offset_ += count;
    buffer_[count] = '\0';
    return {buffer_.get(), count};
  }

 private:
  const ByteSource& source_;
  std::unique_ptr<char[]> buffer_;
  uint64_t end_offset_;
  uint64_t limit_;
  Progress* progress_;
};

// RapidJSON's input stream. After the last byte it yields NUL for ever. It is small, so that RapidJSON can keep a copy
// in registers while it reads a string or a number.
class Stream {
 public:
  using Ch = char;

  explicit Stream(Buffers& buffers) : buffers_(&buffers) {
    Refill();
    if (std::string_view(next_, end_).starts_with("\xEF\xBB\xBF")) {
      for (int i = 0; i < 3; ++i) Take();
    }
  }

  char Peek() const { return *next_; }
  char Take() {
    const char c = *next_;
    if (++next_ >= end_) [[unlikely]] {
      Refill();
    }
    return c;
  }
  size_t Tell() const { return buffers_->end_offset() - static_cast<size_t>(end_ - next_); }

  // Indentation is a third of a dump. The NUL after the buffer ends the inner loop.
  void SkipSpace() {
    while (true) {
      const char* at = next_;
      while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t') ++at;
      next_ = at;
      if (at < end_ || buffers_->exhausted()) return;
      Refill();
    }
  }

  // RapidJSON names these, but calls them only when it parses in place.
  static char* PutBegin() { return nullptr; }
  static void Put(char /*unused*/) {}
  static size_t PutEnd(char* /*unused*/) { return 0; }

 private:
  void Refill() {
    const std::string_view bytes = buffers_->Next();
    next_ = bytes.data();
    end_ = next_ + bytes.size();
  }

  Buffers* buffers_;
  const char* next_ = nullptr;
  const char* end_ = nullptr;
};

// RapidJSON finds this by argument-dependent lookup.
void SkipWhitespace(Stream& stream) { stream.SkipSpace(); }

}  // namespace
}  // namespace opdiff

template <>
struct rapidjson::StreamTraits<opdiff::Stream> {
  enum { copyOptimization = 1 };  // NOLINT(readability-identifier-naming): RapidJSON's name.
};

namespace opdiff {
namespace {

// Zero, a subnormal or infinity. Plain strtod would follow the locale of a program that embeds us.
double OutOfRange(std::string_view text) {
  static const locale_t kPlain = newlocale(LC_NUMERIC_MASK, "C", nullptr);
  return strtod_l(std::string(text).c_str(), nullptr, kPlain);
}

JsonLeaf NumberLeaf(std::string_view text) {
  JsonLeaf leaf{.type = JsonType::kInteger, .text = text};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), leaf.integer);
  if (end == text.end() && error == std::errc()) {
    leaf.real = static_cast<double>(leaf.integer);
    return leaf;
  }
  leaf.type = end == text.end() ? JsonType::kWideInteger : JsonType::kFloat;
  leaf.integer = 0;
  if (std::from_chars(text.begin(), text.end(), leaf.real).ec != std::errc()) leaf.real = OutOfRange(text);
  return leaf;
}

class Adapter : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Adapter> {
 public:
  explicit Adapter(JsonHandler& handler) : handler_(handler) {}

  bool Null() { return Leaf({}); }
  bool Bool(bool value) { return Leaf({.type = JsonType::kBool, .integer = value ? 1 : 0}); }
  bool RawNumber(const char* text, size_t size, bool /*copy*/) { return Leaf(NumberLeaf({text, size})); }
  bool String(const char* text, size_t size, bool /*copy*/) {
    return Leaf({.type = JsonType::kString, .text = {text, size}});
  }
  bool Key(const char* text, size_t size, bool /*copy*/) {
    handler_.Key({text, size});
    return true;
  }
  bool StartObject() { return Open(true); }
  bool StartArray() { return Open(false); }
  bool EndObject(size_t /*members*/) {
    handler_.Close();
    return true;
  }
  bool EndArray(size_t elements) { return EndObject(elements); }

 private:
  bool Leaf(const JsonLeaf& leaf) {
    handler_.Leaf(leaf);
    return true;
  }
  bool Open(bool is_object) {
    handler_.Open(is_object);
    return true;
  }

  JsonHandler& handler_;
};

uint64_t LineOf(const ByteSource& source, uint64_t start, uint64_t offset) {
  uint64_t line = 1;
  for (uint64_t at = start; at < offset; at += kBufferBytes) {
    const std::string piece = source.ReadString(at, std::min(kBufferBytes, offset - at));
    line += static_cast<uint64_t>(std::count(piece.begin(), piece.end(), '\n'));
  }
  return line;
}

// The code of a character beyond ASCII that a terminal would obey. All have two or three bytes.
std::optional<uint32_t> WideControl(std::string_view character) {
  if ((character[0] != '\xC2' && character[0] != '\xE2') || Printable(character) == character) return std::nullopt;
  uint32_t code = 2;  // What either first byte holds.
  for (const char c : character.substr(1)) code = code << 6 | (static_cast<uint8_t>(c) & 0x3FU);
  return code;
}

std::optional<JsonFault> ParseUtf8Json(const ByteSource& source, uint64_t offset, uint64_t count, JsonHandler& handler,
                                       Progress* progress) {
  Buffers buffers(source, offset, count, progress);
  Stream stream(buffers);
  Adapter adapter(handler);
  constexpr unsigned kFlags =
      rapidjson::kParseIterativeFlag | rapidjson::kParseNanAndInfFlag | rapidjson::kParseNumbersAsStringsFlag;
  rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, adapter);
  if (!result.IsError()) {
    // RapidJSON stops at a zero. More zeros are padding, but anything else would be lost without a word.
    while (stream.Tell() < offset + count && stream.Peek() == '\0') stream.Take();
    if (stream.Tell() == offset + count) return std::nullopt;
    result.Set(rapidjson::kParseErrorDocumentRootNotSingular, stream.Tell());
  }
  // A crash can also leave a file at full length, with zeros for its unwritten end.
  if (stream.Peek() == '\0') return JsonFault{true, stream.Tell(), Format("truncated at byte {}", stream.Tell())};
  std::string reason = Lowercase(rapidjson::GetParseError_En(result.Code()));
  reason.pop_back();
  const uint64_t at = result.Offset();
  return JsonFault{false, at, Format("invalid JSON at line {} (byte {}): {}", LineOf(source, offset, at), at, reason)};
}

std::optional<JsonFault> ParseWideJson(const ByteSource& source, JsonHandler& handler, Progress* progress) {
  const MemorySource text(source.name(), ReadWholeText(source));
  std::optional<JsonFault> fault = ParseUtf8Json(text, 0, text.size_bytes(), handler, progress);
  if (fault) fault->what += " (with its UTF-16 counted as UTF-8)";
  return fault;
}

}  // namespace

std::optional<JsonFault> ParseJson(const ByteSource& source, uint64_t offset, uint64_t count, JsonHandler& handler,
                                   Progress* progress) {
  source.Require(offset, count);
  if (count == source.size_bytes() && IsWideText(source)) return ParseWideJson(source, handler, progress);
  return ParseUtf8Json(source, offset, count, handler, progress);
}

void AppendJsonString(std::string& out, std::string_view text) {
  // Without an early exit the compiler vectorizes this, and nearly every text is plain.
  uint8_t special = 0;
  for (const uint8_t c : text) special |= (c < 0x20 ? 1 : 0) | (c >> 7) | (c == '"' ? 1 : 0) | (c == '\\' ? 1 : 0);
  out += '"';
  if (special == 0) out += std::exchange(text, {});
  while (!text.empty()) {
    const size_t length = Utf8Length(text);
    const char first = text[0];
    if (length == 0) {
      out += "\\ufffd";
    } else if (first == '"' || first == '\\') {
      out += {'\\', first};
    } else if (first == '\n') {
      out += "\\n";
    } else if (static_cast<uint8_t>(first) < 0x20) {
      out += Format("\\u{:04x}", static_cast<int>(first));
    } else if (const std::optional<uint32_t> control = WideControl(text.substr(0, length))) {
      out += Format("\\u{:04x}", *control);
    } else {
      out += text.substr(0, length);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  out += '"';
}

std::string JsonString(std::string_view text) {
  std::string json;
  AppendJsonString(json, text);
  return json;
}

void AppendJsonNumber(std::string& out, double value) {
  const bool quoted = !std::isfinite(value);
  if (quoted) out += '"';
  AppendFloat(out, value);
  if (quoted) out += '"';
}

}  // namespace opdiff
