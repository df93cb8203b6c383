#include "base/scratch_folder.h"

#include <cerrno>
#include <cstdlib>

#include "base/environment.h"
#include "base/fail.h"
#include "base/shortage.h"
#include "base/temporaries.h"

namespace opdiff {

ScratchFolder::ScratchFolder() {
  const std::string chosen = Environment("TMPDIR");
  const Path parent = std::filesystem::absolute(chosen.empty() ? "/tmp" : chosen);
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
