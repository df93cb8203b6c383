#include "base/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <utility>

#include "base/fail.h"

namespace opdiff {
namespace {

[[noreturn]] void FailToWrite(const Path& path, const std::string& reason) {
  Fail("{}: cannot be written: {}; make room, or choose another folder with -o", path.native(), reason);
}

}  // namespace

void CheckOutputFolder(const Path& folder) {
  if (folder.empty()) Fail("the output folder's name is empty; give one after -o");
  std::error_code ignored;
  Path existing = folder;
  while (!existing.empty() && !std::filesystem::exists(existing, ignored) && existing != existing.parent_path()) {
    existing = existing.parent_path();
  }
  if (existing.empty()) existing = ".";
  if (!IsFolder(existing)) Fail("{}: is a file, but -o needs a folder; choose another name", existing.native());
  if (access(existing.c_str(), W_OK | X_OK) != 0) FailToWrite(existing, SystemReason(errno));
}

OutputFile::OutputFile(Path path) : path_(std::move(path)) {
  std::error_code error;
  if (path_.has_parent_path()) std::filesystem::create_directories(path_.parent_path(), error);
  if (error) FailToWrite(path_, error.message());
  static std::atomic<unsigned> drafts = 0;
  do {
    draft_ = path_.parent_path() / Format(".opdiff-{}-{}.part", getpid(), drafts++);
    descriptor_ = open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (descriptor_ < 0 && errno == EEXIST);
  if (descriptor_ < 0) FailToWrite(path_, SystemReason(errno));
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!draft_.empty()) unlink(draft_.c_str());
}

void OutputFile::Write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) FailToWrite(path_, SystemReason(errno));
    if (written > 0) bytes.remove_prefix(static_cast<size_t>(written));
  }
}

void OutputFile::Overwrite(uint64_t offset_bytes, std::string_view bytes) {
  if (lseek(descriptor_, static_cast<off_t>(offset_bytes), SEEK_SET) < 0) FailToWrite(path_, SystemReason(errno));
  Write(bytes);
  if (lseek(descriptor_, 0, SEEK_END) < 0) FailToWrite(path_, SystemReason(errno));
}

void OutputFile::Prepend(std::string_view bytes) {
  constexpr uint64_t kPieceBytes = 1 << 20;
  OutputFile copy(path_);
  copy.Write(bytes);
  const File written(draft_);
  for (uint64_t offset = 0; offset < written.size_bytes(); offset += kPieceBytes) {
    copy.Write(written.ReadString(offset, std::min(kPieceBytes, written.size_bytes() - offset)));
  }
  std::swap(draft_, copy.draft_);
  std::swap(descriptor_, copy.descriptor_);
}

void OutputFile::Commit() {
  // Network file systems report a full disk only at close.
  if (close(std::exchange(descriptor_, -1)) != 0 || std::rename(draft_.c_str(), path_.c_str()) != 0) {
    FailToWrite(path_, SystemReason(errno));
  }
  draft_.clear();
}

}  // namespace opdiff
