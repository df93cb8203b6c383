#pragma once

#include <string>
#include <string_view>

#include "base/output_file.h"

namespace opdiff {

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
