#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "base/output_file.h"
#include "formats/byte_cursor.h"

// Protobuf messages that stay in their files, since one field may hold gigabytes.
namespace opdiff {

struct WireField {
  uint32_t tag = 0;
  bool delimited = false;  // It is a text, a message or a packed list.
  uint64_t number = 0;     // Otherwise its bits.
  ByteRange content;
  ByteRange whole;  // With its key and length.

  std::string Text() const;
  // Appends its number, or the varints that are packed in it.
  void AppendIntegers(std::vector<int64_t>& out) const;
};

// These throw Error if the message is damaged or cut short.
WireField ReadField(const ByteRange& message, ByteCursor& cursor);
void ForEachField(const ByteRange& message, const std::function<void(const WireField&)>& visit);

bool SameBytes(const ByteRange& a, const ByteRange& b);

// A message under construction. It refers to ranges, which are read only when it is written.
class WireMessage {
 public:
  WireMessage& Integer(uint32_t tag, int64_t value);
  WireMessage& Text(uint32_t tag, std::string_view text);
  WireMessage& Bytes(uint32_t tag, const ByteRange& content);
  WireMessage& Message(uint32_t tag, const WireMessage& message);
  // Adds fields that are encoded already.
  WireMessage& Fields(const ByteRange& fields);

  uint64_t size_bytes() const { return size_bytes_; }
  void Save(const Path& path) const;

 private:
  void Open(uint32_t tag, uint64_t size_bytes);
  void Append(std::string_view bytes);

  std::vector<std::variant<std::string, ByteRange>> pieces_;
  uint64_t size_bytes_ = 0;
};

}  // namespace opdiff
