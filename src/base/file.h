#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace opdiff {

using Path = std::filesystem::path;

// The system's words for an errno value.
std::string SystemReason(int error_number);

// A file opened for reading. It uses pread, so a file that shrinks gives an error where a mapping would crash.
class File final : public ByteSource {
 public:
  // Throws unless `path` is a readable regular file.
  explicit File(std::string path);
  ~File() override;

  const std::string& name() const override { return path_; }
  uint64_t size_bytes() const override { return size_bytes_; }
  const std::byte* resident() const override { return cache_.get(); }

  // Reads a small file whole, so that parsing it costs no further system call. Not thread-safe.
  void CacheIfSmall();
  // Gives up the descriptor and the cache, so that many thousands can be held. Each later read opens the file anew,
  // and throws if it has changed. Not thread-safe.
  void Release();

 private:
  void ReadChecked(uint64_t offset, size_t count, void* out) const override;

  std::string path_;
  uint64_t size_bytes_ = 0;
  uint64_t modified_ns_ = 0;
  int descriptor_ = -1;
  std::unique_ptr<std::byte[]> cache_;
};

// These follow links, and are false where the path cannot be examined.
bool IsFolder(const Path& path);
bool IsFile(const Path& path);

// Without following links.
std::string AbsolutePath(std::string_view path);

// The entries of a folder in natural order, without hidden ones.
std::vector<Path> ListFolder(const Path& folder);

}  // namespace opdiff
