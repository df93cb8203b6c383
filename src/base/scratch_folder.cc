#include "base/scratch_folder.h"

#include <cerrno>
#include <cstdlib>

#include "base/environment.h"
#include "base/fail.h"
#include "base/shortage.h"
#include "base/temporaries.h"

namespace opdiff {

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
