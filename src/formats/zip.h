#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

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
  // In the order of the directory.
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

}  // namespace opdiff
