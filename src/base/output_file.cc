#include "base/output_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <utility>

#include "base/format.h"
#include "base/shortage.h"
#include "base/temporaries.h"

namespace opdiff {

void FailToWrite(const Path& path, int error_number) {
  ThrowIfShortage(error_number, path.native(), "written");
  Fail("{}: cannot be written: {}; check the folder and its permissions, or choose another", path.native(),
       SystemReason(error_number));
}

void CheckOutputFolder(const Path& folder) {
  if (folder.empty()) Fail("the output folder's name is empty; give one after -o");
  std::error_code ignored;
  Path existing = folder;
  while (!existing.empty() && !std::filesystem::exists(existing, ignored) && existing != existing.parent_path()) {
    existing = existing.parent_path();
  }
  if (existing.empty()) existing = ".";
  if (!IsFolder(existing)) Fail("{}: is a file, but -o needs a folder; choose another name", existing.native());
  if (access(existing.c_str(), W_OK | X_OK) != 0) FailToWrite(existing, errno);
}

void CreateFolders(const Path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) FailToWrite(folder, error.value());
}

OutputFile::OutputFile(Path path) : path_(std::move(path)) {
  static unsigned drafts = 0;  // Guarded by `temporaries`.
  Temporaries temporaries;
  if (path_.has_parent_path()) CreateFolders(path_.parent_path());
  do {
    draft_ = path_.parent_path() / Format(".opdiff-{}-{}.part", getpid(), drafts++);
    descriptor_ = open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (descriptor_ < 0 && errno == EEXIST);
  if (descriptor_ < 0) FailToWrite(path_, errno);
  temporaries.Add(draft_);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!draft_.empty()) Temporaries().Remove(draft_);
}

void OutputFile::Write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) FailToWrite(path_, errno);
    if (written > 0) bytes.remove_prefix(static_cast<size_t>(written));
  }
}

void OutputFile::Overwrite(uint64_t offset_bytes, std::string_view bytes) {
  if (lseek(descriptor_, static_cast<off_t>(offset_bytes), SEEK_SET) < 0) FailToWrite(path_, errno);
  Write(bytes);
  if (lseek(descriptor_, 0, SEEK_END) < 0) FailToWrite(path_, errno);
}

void OutputFile::Rewrite(const std::function<void(const ByteSource&, OutputFile&)>& edit) {
  OutputFile copy(path_);
  edit(File(draft_), copy);
  std::swap(draft_, copy.draft_);
  std::swap(descriptor_, copy.descriptor_);
}

void OutputFile::Prepend(std::string_view bytes) {
  Rewrite([&](const ByteSource& written, OutputFile& copy) {
    constexpr uint64_t kPieceBytes = 1 << 20;
    copy.Write(bytes);
    for (uint64_t offset = 0; offset < written.size_bytes(); offset += kPieceBytes) {
      copy.Write(written.ReadString(offset, std::min(kPieceBytes, written.size_bytes() - offset)));
    }
  });
}

void OutputFile::Commit() {
  Close();
  Rename();
}

void OutputFile::CommitTogether(const std::vector<OutputFile*>& files) {
  for (OutputFile* file : files) {
    file->Close();
    if (IsFolder(file->path_)) FailToWrite(file->path_, EISDIR);
  }
  const Temporaries uninterrupted;
  for (size_t i = files.size(); i-- > 0;) {
    if (unlink(files[i]->path_.c_str()) != 0 && errno != ENOENT) FailToWrite(files[i]->path_, errno);
  }
  for (OutputFile* file : files) file->Rename();
}

// Network file systems report a full disk only here.
void OutputFile::Close() {
  if (close(std::exchange(descriptor_, -1)) != 0) FailToWrite(path_, errno);
}

void OutputFile::Rename() {
  Temporaries temporaries;
  if (std::rename(draft_.c_str(), path_.c_str()) != 0) FailToWrite(path_, errno);
  temporaries.Forget(std::exchange(draft_, {}));
}

OutputFolder::OutputFolder(Path path, const std::function<void()>& before_waiting) : path_(std::move(path)) {
  CheckOutputFolder(path_);
  for (int attempt = 0; attempt < 10; ++attempt) {
    Open();
    if (descriptor_ < 0) return;
    if (!Lock(false)) {
      if (!before_waiting) {
        close(descriptor_);
        Fail("{}: another opdiff is writing its results there; wait until it ends, or choose another folder",
             path_.native());
      }
      before_waiting();
      Lock(true);
    }
    // Its last holder may have failed, and removed it.
    if (IsStillThere()) return;
    close(std::exchange(descriptor_, -1));
  }
}

OutputFolder::~OutputFolder() {
  for (const Path& folder : created_) rmdir(folder.c_str());
  if (descriptor_ < 0) return;
  flock(descriptor_, LOCK_UN);  // A process that was forked meanwhile shares the descriptor.
  close(descriptor_);
}

// One that may be written but not read cannot be opened, and goes without a lock.
void OutputFolder::Open() {
  created_.clear();
  std::error_code ignored;
  for (Path folder = path_; folder.has_relative_path() && !std::filesystem::exists(folder, ignored);
       folder = folder.parent_path()) {
    created_.push_back(folder);
  }
  CreateFolders(path_);
  descriptor_ = open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor_ < 0) ThrowIfShortage(errno, path_.native(), "opened");
}

// False only if another has the lock: some file systems have none.
bool OutputFolder::Lock(bool wait) const {
  while (flock(descriptor_, wait ? LOCK_EX : LOCK_EX | LOCK_NB) != 0) {
    if (errno != EINTR) return errno != EWOULDBLOCK;
  }
  return true;
}

bool OutputFolder::IsStillThere() const {
  struct stat opened {};
  struct stat named {};
  return fstat(descriptor_, &opened) == 0 && stat(path_.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

}  // namespace opdiff
