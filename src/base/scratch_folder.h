#pragma once

#include "base/file.h"

namespace opdiff {

// TMPDIR, or else /tmp.
Path TemporaryRoot();

// A new private folder, removed with all that it holds.
class ScratchFolder {
 public:
  ScratchFolder() : ScratchFolder(TemporaryRoot()) {}
  explicit ScratchFolder(const Path& parent);
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const Path& path() const { return path_; }

 private:
  Path path_;
};

}  // namespace opdiff
