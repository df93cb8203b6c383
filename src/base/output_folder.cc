#include "base/output_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "base/fail.h"
#include "base/output_file.h"
#include "base/shortage.h"

namespace opdiff {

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
