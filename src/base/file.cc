#include "base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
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

uint64_t ModifiedNs(const struct stat& status) {
  return static_cast<uint64_t>(status.st_mtim.tv_sec) * 1'000'000'000 + status.st_mtim.tv_nsec;
}

// Most descriptors are left to the threads, and to a program that embeds us.
uint64_t MostLastingFiles() {
  rlimit files{};
  return getrlimit(RLIMIT_NOFILE, &files) == 0 ? std::min<uint64_t>(512, files.rlim_cur / 16) : 0;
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
  modified_ns_ = ModifiedNs(status);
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
  lasting_.reset();
}

bool File::MayStayOpen() {
  static Allowance descriptors(MostLastingFiles());
  lasting_ = descriptors.Take(1);
  return lasting_ != nullptr;
}

void File::RequireUnchanged(int descriptor) const {
  struct stat status {};
  if (fstat(descriptor, &status) != 0 || static_cast<uint64_t>(status.st_size) != size_bytes_ ||
      ModifiedNs(status) != modified_ns_) {
    Fail("{}: changed while it was read; wait until it is written", path_);
  }
}

void File::ReadChecked(uint64_t offset, size_t count, void* out) const {
  if (cache_) {
    std::memcpy(out, cache_.get() + offset, count);
  } else if (descriptor_ >= 0) {
    ReadFully(descriptor_, path_, offset, count, out);
    if (lasting_) RequireUnchanged(descriptor_);
  } else {
    const File reopened(path_);
    ReadFully(reopened.descriptor_, path_, offset, count, out);
    RequireUnchanged(reopened.descriptor_);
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

// Several readers look at each folder, and a Path is slow to make and to sort, so the names stay texts until the end.
std::vector<Path> ListFolder(const Path& folder, std::string_view prefix) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> entries(opendir(folder.c_str()), closedir);
  while (entries != nullptr) {
    errno = 0;
    const dirent* const entry = readdir(entries.get());  // NOLINT(concurrency-mt-unsafe): no other thread has it.
    if (entry == nullptr) break;
    const std::string_view name = entry->d_name;
    if (name.starts_with(prefix) && !name.starts_with('.')) names.emplace_back(name);
  }
  const int reason = errno;
  ThrowIfShortage(reason, folder.native(), "listed");
  if (reason != 0) Fail("{}: cannot be listed: {}; check its permissions", folder.native(), SystemReason(reason));
  std::ranges::sort(names, NaturalLess);
  std::vector<Path> paths;
  paths.reserve(names.size());
  for (const std::string& name : names) paths.push_back(folder / name);
  return paths;
}

}  // namespace opdiff
