#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/output_file.h"
#include "formats/byte_range.h"

namespace opdiff {

struct ZipMember {
  std::string_view name;  // Valid as long as the archive.
  uint16_t flags = 0;
  uint16_t method = 0;
  uint32_t crc = 0;
  uint64_t size_bytes = 0;
  uint64_t stored_bytes = 0;
  uint64_t header_offset = 0;
};

// The directory of a zip file, zip64 included. Sizes come from the central directory alone: torch leaves those of the
// local headers 0, and NumPy fills them with ones.
class ZipArchive {
 public:
  explicit ZipArchive(std::shared_ptr<const ByteSource> source);
  ZipArchive(const ZipArchive&) = delete;
  ZipArchive& operator=(const ZipArchive&) = delete;
  ~ZipArchive() = default;

  const ByteSource& source() const { return *source_; }
  // The members are in the order of the directory.
  const std::vector<ZipMember>& members() const { return members_; }
  // What follows the archive in its source.
  const ByteRange& rest() const { return rest_; }
  // Null if there is none.
  const ZipMember* Find(std::string_view name) const;

  // A stored member is a range of the archive's source; a deflated one is a new sequential source. Either outlives
  // the archive.
  ByteRange Open(const ZipMember& member) const;

 private:
  std::shared_ptr<const ByteSource> source_;
  ByteRange rest_;
  std::string directory_;
  std::vector<ZipMember> members_;
  std::vector<const ZipMember*> by_name_;
};

// A part of a member, deflated without regard to what comes before it, so that threads can make parts side by side.
struct DeflatedPiece {
  std::string bytes;
  uint64_t plain_bytes = 0;
  uint32_t crc = 0;

  void Assign(std::string_view plain);
};

// Streams a zip file. It uses zip64 only where a size or an offset needs it, since older spreadsheet programs refuse
// it.
class ZipWriter {
 public:
  explicit ZipWriter(Path path) : file_(std::move(path)) {}

  // A member that is not deflated starts at a multiple of 64 bytes, and takes only plain text.
  void BeginMember(std::string name, bool deflated = true);
  void Append(const DeflatedPiece& piece);
  void Append(std::string_view plain);
  void EndMember();
  void AddMember(std::string name, std::string_view plain);
  // Without this, no file is left.
  void Commit();

 private:
  struct Member {
    std::string name;
    uint64_t header_offset = 0;
    uint64_t plain_bytes = 0;
    uint64_t stored_bytes = 0;
    uint32_t crc = 0;
    bool deflated = true;

    bool IsWide() const;
    std::string SharedFields(size_t extra_bytes) const;
    std::string LocalHeader() const;
    std::string DirectoryEntry() const;
  };

  void Write(std::string_view bytes);

  OutputFile file_;
  uint64_t size_bytes_ = 0;
  Member member_;
  std::string directory_;
  uint64_t member_count_ = 0;
};

}  // namespace opdiff
