#include "formats/zip/zip.h"

#define ZLIB_CONST

#include <zlib.h>

#include <algorithm>
#include <array>
#include <new>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/zip/deflate.h"

namespace opdiff {
namespace {

constexpr uint16_t kStored = 0;
constexpr uint16_t kDeflated = 8;
constexpr uint16_t kEncryptedFlag = 1;
constexpr uint16_t kZip64Field = 1;

// In a field of the older, narrow records, all ones mean "see the zip64 record".
constexpr uint64_t kWide32 = UINT32_MAX;
constexpr uint64_t kWide16 = UINT16_MAX;
constexpr size_t kMaxCommentBytes = 0xffff;

// The fixed part of a record, which starts with "PK" and two bytes that tell its kind.
template <size_t kSize, char kThird, char kFourth>
struct Record {
  static constexpr size_t kBytes = kSize;
  static constexpr std::array<char, 4> kSignature = {'P', 'K', kThird, kFourth};

  static Record At(const ByteSource& source, uint64_t offset) {
    Record record;
    source.Read(offset, kSize, record.bytes.data());
    return record;
  }

  bool valid() const { return std::equal(kSignature.begin(), kSignature.end(), bytes.begin()); }

  template <typename T, size_t kOffset>
  T Get() const {
    static_assert(kOffset + sizeof(T) <= kSize);
    return LoadUnaligned<T>(bytes.data() + kOffset);
  }

  std::array<char, kSize> bytes{};
};

using LocalHeader = Record<30, 3, 4>;
using DirectoryEntry = Record<46, 1, 2>;
using EndRecord = Record<22, 5, 6>;
using Zip64Locator = Record<20, 6, 7>;
using Zip64EndRecord = Record<56, 6, 6>;

uint64_t FindEndRecord(const ByteSource& source) {
  if (source.size_bytes() >= EndRecord::kBytes) {
    const uint64_t last = source.size_bytes() - EndRecord::kBytes;
    if (EndRecord::At(source, last).valid()) return last;
    const uint64_t first = last - std::min<uint64_t>(last, kMaxCommentBytes);
    const std::string_view signature(EndRecord::kSignature.data(), EndRecord::kSignature.size());
    const size_t found = source.ReadString(first, last - first + signature.size()).rfind(signature);
    if (found != std::string::npos) return first + found;
  }
  Fail("{}: truncated at byte {}, before the directory that ends a zip file; copy or write it again", source.name(),
       source.size_bytes());
}

[[noreturn]] void FailSeveral(const ByteSource& source) {
  Fail(
      "{}: holds several archives end to end, as saving twice to one open file makes them, or a distributed "
      "checkpoint; save each to a file of its own",
      source.name());
}

std::string ReadDirectory(const std::shared_ptr<const ByteSource>& whole, ByteRange& rest) {
  const ByteSource& source = *whole;
  const uint64_t end_offset = FindEndRecord(source);
  const auto end = EndRecord::At(source, end_offset);
  uint64_t size_bytes = end.Get<uint32_t, 12>();
  uint64_t offset = end.Get<uint32_t, 16>();
  if ((size_bytes == kWide32 || offset == kWide32) && end_offset >= Zip64Locator::kBytes) {
    const auto locator = Zip64Locator::At(source, end_offset - Zip64Locator::kBytes);
    const auto end64 = locator.valid() ? Zip64EndRecord::At(source, locator.Get<uint64_t, 8>()) : Zip64EndRecord();
    if (!end64.valid()) FailDamaged(source, Format("no zip64 end record precedes byte {}", end_offset));
    size_bytes = end64.Get<uint64_t, 40>();
    offset = end64.Get<uint64_t, 48>();
  }
  if (size_bytes > kMaxHeaderBytes) FailDamaged(source, Format("the zip directory claims {} bytes", size_bytes));
  // An archive that counts from its own start describes, if it is the last of several, bytes of the first.
  if (offset < end_offset && offset + size_bytes + Zip64EndRecord::kBytes + Zip64Locator::kBytes < end_offset)
    FailSeveral(source);
  const uint64_t archive_bytes =
      std::min(source.size_bytes(), end_offset + EndRecord::kBytes + end.Get<uint16_t, 20>());
  rest = {whole, archive_bytes, source.size_bytes() - archive_bytes};
  return source.ReadString(offset, size_bytes);
}

// Each 32-bit field that is all ones has its true value in the zip64 field. False if one is not there.
bool ApplyZip64(std::string_view extra, ZipMember& member) {
  std::string_view field;
  while (extra.size() >= 4) {
    const std::string_view content = extra.substr(4, LoadUnaligned<uint16_t>(extra.data() + 2));
    if (LoadUnaligned<uint16_t>(extra.data()) == kZip64Field) field = content;
    extra.remove_prefix(4 + content.size());
  }
  for (uint64_t* value : {&member.size_bytes, &member.stored_bytes, &member.header_offset}) {
    if (*value != kWide32) continue;
    if (field.size() < sizeof(uint64_t)) return false;
    *value = LoadUnaligned<uint64_t>(field.data());
    field.remove_prefix(sizeof(uint64_t));
  }
  return true;
}

// Removes the first entry from `directory`. Nothing if it is malformed.
std::optional<ZipMember> TakeEntry(std::string_view& directory) {
  if (directory.size() < DirectoryEntry::kBytes) return std::nullopt;
  const auto entry = LoadUnaligned<DirectoryEntry>(directory.data());
  const size_t name_bytes = entry.Get<uint16_t, 28>();
  const size_t extra_bytes = entry.Get<uint16_t, 30>();
  const size_t entry_bytes = DirectoryEntry::kBytes + name_bytes + extra_bytes + entry.Get<uint16_t, 32>();
  if (!entry.valid() || entry_bytes > directory.size()) return std::nullopt;
  ZipMember member{.name = directory.substr(DirectoryEntry::kBytes, name_bytes),
                   .flags = entry.Get<uint16_t, 8>(),
                   .method = entry.Get<uint16_t, 10>(),
                   .crc = entry.Get<uint32_t, 16>(),
                   .size_bytes = entry.Get<uint32_t, 24>(),
                   .stored_bytes = entry.Get<uint32_t, 20>(),
                   .header_offset = entry.Get<uint32_t, 42>()};
  if (!ApplyZip64(directory.substr(DirectoryEntry::kBytes + name_bytes, extra_bytes), member)) return std::nullopt;
  directory.remove_prefix(entry_bytes);
  return member;
}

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

ZipArchive::ZipArchive(std::shared_ptr<const ByteSource> source)
    : source_(std::move(source)), directory_(ReadDirectory(source_, rest_)) {
  members_.reserve(directory_.size() / DirectoryEntry::kBytes);
  // Members that share their bytes would let a small file cost as much as a huge one.
  uint64_t unclaimed_bytes = source_->size_bytes();
  for (std::string_view rest = directory_; !rest.empty();) {
    const auto member = TakeEntry(rest);
    if (!member || member->stored_bytes > unclaimed_bytes) {
      FailDamaged(*source_, Format("entry {} of the zip directory is invalid", members_.size() + 1));
    }
    unclaimed_bytes -= member->stored_bytes;
    members_.push_back(*member);
  }
  // One that counts from the start of the file leaves the bytes of those before it unclaimed.
  if (!members_.empty() && std::ranges::min(members_, {}, &ZipMember::header_offset).header_offset >= EndRecord::kBytes)
    FailSeveral(*source_);
  by_name_.reserve(members_.size());
  for (const ZipMember& member : members_) by_name_.push_back(&member);
  std::ranges::sort(by_name_, {}, &ZipMember::name);
}

const ZipMember* ZipArchive::Find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(by_name_, name, {}, &ZipMember::name);
  return found != by_name_.end() && (*found)->name == name ? *found : nullptr;
}

ByteRange ZipArchive::Open(const ZipMember& member) const {
  if ((member.flags & kEncryptedFlag) != 0) {
    Fail("{}: member {} is encrypted; zip it again without a password", source_->name(), Printable(member.name));
  }
  if (member.method != kStored && member.method != kDeflated) {
    Fail("{}: member {} is compressed by zip method {}; zip it again, stored or deflated", source_->name(),
         Printable(member.name), member.method);
  }
  const auto header = LocalHeader::At(*source_, member.header_offset);
  if (!header.valid() || (member.method == kStored && member.stored_bytes != member.size_bytes)) {
    FailDamaged(*source_, Format("member {} at byte {} does not match the zip directory", Printable(member.name),
                                 member.header_offset));
  }
  // The extra field here differs in length from the directory's: torch pads it to align the data.
  const uint64_t offset =
      member.header_offset + LocalHeader::kBytes + header.Get<uint16_t, 26>() + header.Get<uint16_t, 28>();
  source_->Require(offset, member.stored_bytes);
  ByteRange stored{source_, offset, member.stored_bytes};
  if (member.method == kStored) return stored;
  return WholeOf(MakeInflatedSource(Format("{}, member {}", source_->name(), Printable(member.name, 100)), stored,
                                    member.size_bytes, member.crc));
}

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
  std::string extra = IsWide() ? Packed(kZip64Field, U16(16), plain_bytes, stored_bytes)
                               : Packed(U16(0xA220), U16(16), uint64_t{0xA028}, uint64_t{0});
  if (!deflated) {
    // PyTorch's padding field. The fixed fields of a header take 30 bytes.
    const size_t padding = 63 - (header_offset + 30 + name.size() + extra.size() + 3) % 64;
    extra += "FB" + Packed(U16(padding)) + std::string(padding, 'Z');
  }
  return "PK\3\4" + SharedFields(extra.size()) + name + extra;
}

std::string ZipWriter::Member::DirectoryEntry() const {
  const std::string extra = IsWide() ? Packed(kZip64Field, U16(24), plain_bytes, stored_bytes, header_offset) : "";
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
