#include "formats/zip_writer.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <memory>
#include <new>

#include "formats/zlib_stream.h"

namespace opdiff {
namespace {

// In a field of the older, narrow records, all ones mean "see the zip64 record".
constexpr uint64_t kWide32 = UINT32_MAX;
constexpr uint64_t kWide16 = UINT16_MAX;
constexpr uint16_t kZip64Tag = 1;
constexpr uint16_t kDeflateVersion = 20;
constexpr uint16_t kZip64Version = 45;

// The fields side by side, each as wide as its type.
template <typename... Fields>
std::string Packed(Fields... fields) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&fields), sizeof(fields)), ...);
  return bytes;
}

uint16_t U16(uint64_t value) { return static_cast<uint16_t>(std::min(value, kWide16)); }
uint32_t U32(uint64_t value) { return static_cast<uint32_t>(std::min(value, kWide32)); }

}  // namespace

void DeflatedPiece::Assign(std::string_view plain) {
  constexpr size_t kStepBytes = 1 << 20;
  bytes.clear();
  plain_bytes = plain.size();
  crc = Crc32(plain);
  if (plain.empty()) return;
  z_stream stream{};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, -MAX_WBITS, 8, Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ender(&stream, deflateEnd);
  char buffer[32 << 10];
  for (size_t at = 0; at < plain.size(); at += kStepBytes) {
    stream.next_in = reinterpret_cast<const Bytef*>(plain.data() + at);
    stream.avail_in = static_cast<uInt>(std::min(kStepBytes, plain.size() - at));
    do {
      stream.next_out = reinterpret_cast<Bytef*>(buffer);
      stream.avail_out = sizeof(buffer);
      // This flush ends on a whole byte and marks no block as the last, so pieces can simply be joined.
      deflate(&stream, Z_SYNC_FLUSH);
      bytes.append(buffer, sizeof(buffer) - stream.avail_out);
    } while (stream.avail_out == 0);
  }
}

bool ZipWriter::Member::IsWide() const { return std::max({header_offset, plain_bytes, stored_bytes}) >= kWide32; }

std::string ZipWriter::Member::SharedFields(size_t extra_bytes) const {
  // 1 January 1980, so that equal content gives equal files.
  constexpr uint32_t kTimeAndDate = 0x00210000;
  const bool wide = IsWide();
  return Packed(wide ? kZip64Version : kDeflateVersion, U16(0), U16(deflated ? Z_DEFLATED : 0), kTimeAndDate, crc,
                U32(wide ? kWide32 : stored_bytes), U32(wide ? kWide32 : plain_bytes), U16(name.size()),
                U16(extra_bytes));
}

std::string ZipWriter::Member::LocalHeader() const {
  // The header is written before the sizes are known. Office's own padding field keeps room for the wide ones.
  std::string extra = IsWide() ? Packed(kZip64Tag, U16(16), plain_bytes, stored_bytes)
                               : Packed(U16(0xA220), U16(16), uint64_t{0xA028}, uint64_t{0});
  if (!deflated) {
    // PyTorch's padding field. The fixed fields of a header take 30 bytes.
    const size_t padding = 63 - (header_offset + 30 + name.size() + extra.size() + 3) % 64;
    extra += "FB" + Packed(U16(padding)) + std::string(padding, 'Z');
  }
  return "PK\3\4" + SharedFields(extra.size()) + name + extra;
}

std::string ZipWriter::Member::DirectoryEntry() const {
  const std::string extra = IsWide() ? Packed(kZip64Tag, U16(24), plain_bytes, stored_bytes, header_offset) : "";
  // The zeros are the comment's length, the disk, and two sets of attributes.
  return "PK\1\2" + Packed(kZip64Version) + SharedFields(extra.size()) +
         Packed(U16(0), U16(0), U16(0), U32(0), U32(IsWide() ? kWide32 : header_offset)) + name + extra;
}

void ZipWriter::Write(std::string_view bytes) {
  file_.Write(bytes);
  size_bytes_ += bytes.size();
}

void ZipWriter::BeginMember(std::string name, bool deflated) {
  member_ = {.name = std::move(name), .header_offset = size_bytes_, .deflated = deflated};
  Write(member_.LocalHeader());
}

void ZipWriter::Append(const DeflatedPiece& piece) {
  Write(piece.bytes);
  member_.crc = static_cast<uint32_t>(crc32_combine(member_.crc, piece.crc, static_cast<z_off_t>(piece.plain_bytes)));
  member_.plain_bytes += piece.plain_bytes;
  member_.stored_bytes += piece.bytes.size();
}

void ZipWriter::Append(std::string_view plain) {
  if (!member_.deflated) {
    Write(plain);
    member_.crc = Crc32(plain, member_.crc);
    member_.stored_bytes = member_.plain_bytes += plain.size();
    return;
  }
  DeflatedPiece piece;
  piece.Assign(plain);
  Append(piece);
}

void ZipWriter::EndMember() {
  const DeflatedPiece empty_last_block{.bytes = Packed(U16(3))};
  if (member_.deflated) Append(empty_last_block);
  file_.Overwrite(member_.header_offset, member_.LocalHeader());
  directory_ += member_.DirectoryEntry();
  ++member_count_;
}

void ZipWriter::AddMember(std::string name, std::string_view plain) {
  BeginMember(std::move(name));
  Append(plain);
  EndMember();
}

void ZipWriter::Commit() {
  const uint64_t start = size_bytes_;
  const uint64_t length = directory_.size();
  Write(directory_);
  if (size_bytes_ >= kWide32 || member_count_ >= kWide16) {
    Write("PK\6\6" + Packed(uint64_t{44}, kZip64Version, kZip64Version, U32(0), U32(0), member_count_, member_count_,
                            length, start));
    Write("PK\6\7" + Packed(U32(0), start + length, U32(1)));
  }
  Write("PK\5\6" + Packed(U16(0), U16(0), U16(member_count_), U16(member_count_), U32(length), U32(start), U16(0)));
  file_.Commit();
}

}  // namespace opdiff
