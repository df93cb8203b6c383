#include "formats/zip.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/inflate.h"

namespace opdiff {
namespace {

constexpr uint16_t kStored = 0;
constexpr uint16_t kDeflated = 8;
constexpr uint16_t kEncryptedFlag = 1;
constexpr uint16_t kZip64Field = 1;
constexpr uint32_t kSeeZip64 = 0xffffffff;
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
  if ((size_bytes == kSeeZip64 || offset == kSeeZip64) && end_offset >= Zip64Locator::kBytes) {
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
    if (*value != kSeeZip64) continue;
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

}  // namespace opdiff
