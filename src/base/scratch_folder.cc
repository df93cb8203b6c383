#include "base/scratch_folder.h"

#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <set>

#include "base/fail.h"

namespace opdiff {
namespace {

struct Registry {
  std::mutex mutex;
  std::set<Path> folders;
};

Registry& Live() {
  static Registry registry;
  return registry;
}

// Another thread may still be adding files.
void Remove(const Path& folder) {
  std::error_code error;
  for (int attempt = 0; attempt < 10; ++attempt) {
    std::filesystem::remove_all(folder, error);
    if (!error) return;
  }
}

}  // namespace

ScratchFolder::ScratchFolder() {
  const char* chosen = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe): nothing sets the environment.
  const Path parent = std::filesystem::absolute(chosen != nullptr && *chosen != '\0' ? chosen : "/tmp");
  std::string name = parent / "opdiff-XXXXXX";
  const std::lock_guard lock(Live().mutex);
  if (mkdtemp(name.data()) == nullptr) {
    Fail("{}: cannot make a temporary folder there ({}); set TMPDIR to a folder with room", parent.native(),
         SystemReason(errno));
  }
  path_ = name;
  Live().folders.insert(path_);
}

ScratchFolder::~ScratchFolder() {
  const std::lock_guard lock(Live().mutex);
  Remove(path_);
  Live().folders.erase(path_);
}

void ScratchFolder::RemoveAll() {
  const std::lock_guard lock(Live().mutex);
  for (const Path& folder : Live().folders) Remove(folder);
}

}  // namespace opdiff
