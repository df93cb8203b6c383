#include "base/temporaries.h"

#include <unistd.h>
#include <cerrno>
#include <cstdlib>
#include <set>

#include "base/environment.h"
#include "base/format.h"
#include "base/shortage.h"

namespace opdiff {
namespace {

void RemoveFromDisk(const Path& path) {
  if (unlink(path.c_str()) == 0) return;
  // Another thread, or a child that is dying, may still be adding files.
  std::error_code error;
  for (int attempt = 0; attempt < 10; ++attempt) {
    std::filesystem::remove_all(path, error);
    if (!error) return;
  }
}

}  // namespace

struct Temporaries::List {
  std::recursive_mutex mutex;
  std::set<Path> paths;
};

// Never destroyed, since a signal may come while the program exits.
Temporaries::List& Temporaries::Shared() {
  static List& list = *new List;
  return list;
}

Temporaries::Temporaries() : list_(Shared()), lock_(list_.mutex) {}

void Temporaries::Add(const Path& path) { list_.paths.insert(path); }

void Temporaries::Forget(const Path& path) { list_.paths.erase(path); }

void Temporaries::Remove(const Path& path) {
  RemoveFromDisk(path);
  Forget(path);
}

bool Temporaries::Encloses(const Path& path) const {
  for (Path folder = path.parent_path(); folder.has_relative_path(); folder = folder.parent_path()) {
    if (list_.paths.contains(folder)) return true;
  }
  return false;
}

void Temporaries::RemoveAll() {
  Shared().mutex.lock();
  for (const Path& path : Shared().paths) RemoveFromDisk(path);
}

Path TemporaryRoot() {
  const std::string chosen = Environment("TMPDIR");
  return std::filesystem::absolute(chosen.empty() ? "/tmp" : chosen);
}

ScratchFolder::ScratchFolder(const Path& parent) {
  std::string name = parent / "opdiff-XXXXXX";
  Temporaries temporaries;
  if (mkdtemp(name.data()) == nullptr) {
    const int reason = errno;
    const std::string message =
        Format("{}: cannot make a temporary folder there ({}); set TMPDIR to a folder with room", parent.native(),
               SystemReason(reason));
    if (reason == ENOSPC || reason == EDQUOT) throw Shortage(message);
    throw Error(message);
  }
  path_ = name;
  temporaries.Add(path_);
}

ScratchFolder::~ScratchFolder() { Temporaries().Remove(path_); }

}  // namespace opdiff
