#pragma once

#include <protozero/pbf_reader.hpp>

#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "base/output_file.h"
#include "formats/byte_range.h"

namespace opdiff {

// Protobuf messages that stay in their files, since one field may hold gigabytes.

struct WireField {
  uint32_t tag = 0;
  bool delimited = false;  // It is a text, a message or a packed list.
  uint64_t number = 0;     // Otherwise its bits.
  ByteRange content;
  ByteRange whole;  // This range includes the key and the length.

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

namespace opdiff::ascend {

// A protobuf field's number together with its wire type, as pbf_reader::tag_and_type gives them.

constexpr uint32_t Varint(uint32_t field) { return protozero::tag_and_type(field, protozero::pbf_wire_type::varint); }
constexpr uint32_t Nested(uint32_t field) {
  return protozero::tag_and_type(field, protozero::pbf_wire_type::length_delimited);
}

// Calls `visit(key, field)` for each field of a message in memory. The visitor need not read the field.
template <typename Visit>
void ForEachField(protozero::pbf_reader message, const Visit& visit) {
  for (; message.next(); message.skip()) {
    protozero::pbf_reader field = message;
    visit(field.tag_and_type(), field);
  }
}

}  // namespace opdiff::ascend
