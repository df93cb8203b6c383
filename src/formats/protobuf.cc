#include "formats/protobuf.h"

#include <protozero/pbf_writer.hpp>
#include <protozero/varint.hpp>

#include "base/format.h"
#include "base/limits.h"

namespace opdiff {
namespace {

using WireType = protozero::pbf_wire_type;

}  // namespace

std::string WireField::Text() const {
  if (!delimited || content.size_bytes > kMaxHeaderBytes)
    FailDamaged(*whole.source, Format("no text at byte {}, where one belongs", whole.offset_bytes));
  return content.source->ReadString(content.offset_bytes, content.size_bytes);
}

void WireField::AppendIntegers(std::vector<int64_t>& out) const {
  if (!delimited) return out.push_back(static_cast<int64_t>(number));
  for (ByteCursor cursor(content); !cursor.AtEnd();) out.push_back(static_cast<int64_t>(cursor.Varint()));
}

WireField ReadField(const ByteRange& message, ByteCursor& cursor) {
  const uint64_t start = cursor.offset();
  const uint64_t key = cursor.Varint();
  const auto type = static_cast<WireType>(key & 7);
  WireField field{.tag = static_cast<uint32_t>(key >> 3), .delimited = type == WireType::length_delimited};
  const uint64_t size_bytes = field.delimited ? cursor.Varint() : 0;
  const uint64_t content = cursor.offset();
  const bool fixed = type == WireType::fixed32 || type == WireType::fixed64;
  if (field.tag == 0 || !(field.delimited || fixed || type == WireType::varint))
    FailDamaged(*message.source, Format("no protobuf field at byte {}", start));
  if (field.delimited) {
    cursor.Skip(size_bytes);
  } else {
    field.number = fixed ? cursor.Little(type == WireType::fixed32 ? 4 : 8) : cursor.Varint();
  }
  field.content = {message.source, content, cursor.offset() - content};
  field.whole = {message.source, start, cursor.offset() - start};
  return field;
}

void ForEachField(const ByteRange& message, const std::function<void(const WireField&)>& visit) {
  for (ByteCursor cursor(message); !cursor.AtEnd();) visit(ReadField(message, cursor));
}

bool SameBytes(const ByteRange& a, const ByteRange& b) {
  return a.size_bytes == b.size_bytes &&
         a.source->ReadString(a.offset_bytes, a.size_bytes) == b.source->ReadString(b.offset_bytes, b.size_bytes);
}

void WireMessage::Append(std::string_view bytes) {
  if (pieces_.empty() || pieces_.back().index() != 0) pieces_.emplace_back();
  std::get<std::string>(pieces_.back()) += bytes;
  size_bytes_ += bytes.size();
}

void WireMessage::Open(uint32_t tag, uint64_t size_bytes) {
  std::string start;
  protozero::add_varint_to_buffer(&start, protozero::tag_and_type(tag, WireType::length_delimited));
  protozero::add_varint_to_buffer(&start, size_bytes);
  Append(start);
}

WireMessage& WireMessage::Integer(uint32_t tag, int64_t value) {
  std::string field;
  protozero::pbf_writer(field).add_int64(tag, value);
  Append(field);
  return *this;
}

WireMessage& WireMessage::Text(uint32_t tag, std::string_view text) {
  Open(tag, text.size());
  Append(text);
  return *this;
}

WireMessage& WireMessage::Bytes(uint32_t tag, const ByteRange& content) {
  Open(tag, content.size_bytes);
  return Fields(content);
}

WireMessage& WireMessage::Message(uint32_t tag, const WireMessage& message) {
  Open(tag, message.size_bytes_);
  pieces_.insert(pieces_.end(), message.pieces_.begin(), message.pieces_.end());
  size_bytes_ += message.size_bytes_;
  return *this;
}

WireMessage& WireMessage::Fields(const ByteRange& fields) {
  pieces_.emplace_back(fields);
  size_bytes_ += fields.size_bytes;
  return *this;
}

void WireMessage::Save(const Path& path) const {
  constexpr uint64_t kBlockBytes = 1 << 20;
  OutputFile out(path);
  std::string block;
  for (const auto& piece : pieces_) {
    const auto* range = std::get_if<ByteRange>(&piece);
    if (range == nullptr) block += std::get<std::string>(piece);
    for (uint64_t done = 0; range != nullptr && done < range->size_bytes; done += kBlockBytes) {
      block += range->source->ReadString(range->offset_bytes + done, std::min(kBlockBytes, range->size_bytes - done));
      if (block.size() < kBlockBytes) continue;
      out.Write(block);
      block.clear();
    }
  }
  out.Write(block);
  out.Commit();
}

}  // namespace opdiff
