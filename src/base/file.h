#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/allowance.h"
#include "base/bytes.h"

namespace opdiff {

using Path = std::filesystem::path;

// The system's words for an errno value.
std::string SystemReason(int error_number);

// A file opened for reading. It uses pread, which is faster than a mapping on cached files of any size, and gives an
// error where a mapping of a file that shrinks would crash.
class File final : public ByteSource {
 public:
  // Throws unless `path` is a readable regular file.
  explicit File(std::string path);
  ~File() override;

  const std::string& name() const override { return path_; }
  uint64_t size_bytes() const override { return size_bytes_; }
  const std::byte* resident() const override { return cache_.get(); }
  bool is_file() const override { return true; }

  // Reads a small file whole, so that parsing it costs no further system call. Not thread-safe.
  void CacheIfSmall();
  // Gives up the descriptor and the cache, so that many thousands can be held. Each later read opens the file anew,
  // and throws if it has changed. Not thread-safe.
  void Release();
  // Returns whether the process can spare the descriptor for a long time. If so, each later read throws if the file
  // has changed, as after Release. Not thread-safe.
  bool MayStayOpen();

 private:
  void RequireUnchanged(int descriptor) const;
  void ReadChecked(uint64_t offset, size_t count, void* out) const override;

  std::string path_;
  uint64_t size_bytes_ = 0;
  uint64_t modified_ns_ = 0;
  int descriptor_ = -1;
  std::unique_ptr<std::byte[]> cache_;
  Allowance::Share lasting_;
};

// These follow links, and are false where the path cannot be examined.
bool IsFolder(const Path& path);
bool IsFile(const Path& path);

// Without following links.
std::string AbsolutePath(std::string_view path);

// The entries of a folder whose names start so, in natural order and without hidden ones.
std::vector<Path> ListFolder(const Path& folder, std::string_view prefix = {});

}  // namespace opdiff
