#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/format.h"
#include "base/shortage.h"
#include "base/text.h"

namespace opdiff {
namespace {

// Below the allocator's threshold for mapping fresh pages, and within the L2 cache.
constexpr uint64_t kSmallFileBytes = 120 << 10;

int OpenForReading(const std::string& path) {
  // O_NONBLOCK keeps a named pipe from blocking us before we can refuse it.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor >= 0) return descriptor;
  const int reason = errno;
  ThrowIfShortage(reason, path, "opened");
  if (reason == ENOENT) Fail("{}: the file is missing; check the path, or copy it again", path);
  Fail("{}: cannot be opened: {}; check the path and its permissions", path, SystemReason(reason));
}

void ReadFully(int descriptor, const std::string& path, uint64_t offset, size_t count, void* out) {
  for (size_t done = 0; done < count;) {
    const ssize_t got =
        pread(descriptor, static_cast<std::byte*>(out) + done, count - done, static_cast<off_t>(offset + done));
    if (got > 0) {
      done += static_cast<size_t>(got);
    } else if (got == 0) {
      Fail("{}: shrank below {} bytes while it was read; wait until it is written", path, offset + count);
    } else if (errno != EINTR) {
      Fail("{}: cannot be read at byte {}: {}; check the disk", path, offset + done, SystemReason(errno));
    }
  }
}

}  // namespace

std::string SystemReason(int error_number) { return std::generic_category().message(error_number); }

File::File(std::string path) : path_(std::move(path)), descriptor_(OpenForReading(path_)) {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    Fail("{}: is not a regular file; give the path of a file on disk", path_);
  }
  size_bytes_ = static_cast<uint64_t>(status.st_size);
  modified_ns_ = static_cast<uint64_t>(status.st_mtim.tv_sec) * 1'000'000'000 + status.st_mtim.tv_nsec;
}

File::~File() { Release(); }

void File::CacheIfSmall() {
  if (size_bytes_ > kSmallFileBytes) return;
  auto cache = std::make_unique_for_overwrite<std::byte[]>(size_bytes_);
  Read(0, size_bytes_, cache.get());
  cache_ = std::move(cache);
}

void File::Release() {
  if (descriptor_ >= 0) close(descriptor_);
  descriptor_ = -1;
  cache_.reset();
}

void File::ReadChecked(uint64_t offset, size_t count, void* out) const {
  if (cache_) {
    std::memcpy(out, cache_.get() + offset, count);
  } else if (descriptor_ >= 0) {
    ReadFully(descriptor_, path_, offset, count, out);
  } else {
    const File reopened(path_);
    ReadFully(reopened.descriptor_, path_, offset, count, out);
    if (reopened.size_bytes_ != size_bytes_ || reopened.modified_ns_ != modified_ns_) {
      Fail("{}: changed while it was read; wait until it is written", path_);
    }
  }
}

bool IsFolder(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

bool IsFile(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

std::string AbsolutePath(std::string_view path) {
  std::error_code ignored;
  return std::filesystem::absolute(path, ignored).lexically_normal();
}

std::vector<Path> ListFolder(const Path& folder) {
  std::vector<Path> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    if (!it->path().filename().native().starts_with('.')) entries.push_back(it->path());
  }
  ThrowIfShortage(error.value(), folder.native(), "listed");
  if (error) Fail("{}: cannot be listed: {}; check its permissions", folder.native(), error.message());
  std::sort(entries.begin(), entries.end(),
            [](const Path& a, const Path& b) { return NaturalLess(a.native(), b.native()); });
  return entries;
}

}  // namespace opdiff
