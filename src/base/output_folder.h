#pragma once

#include <functional>
#include <vector>

#include "base/file.h"

namespace opdiff {

// The sole right to write results of fixed names into a folder, so that it never holds a mix of two commands' files.
// It binds the processes of one machine; a network file system may not pass it on to others.
class OutputFolder {
 public:
  // Creates the folder. If another command has it, throws Error; or, given `before_waiting`, calls that and waits.
  explicit OutputFolder(Path path, const std::function<void()>& before_waiting = {});
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  // Removes the folders that it created, if they are still empty.
  ~OutputFolder();

  const Path& path() const { return path_; }

 private:
  void Open();
  bool Lock(bool wait) const;
  bool IsStillThere() const;

  Path path_;
  std::vector<Path> created_;  // The innermost first.
  int descriptor_ = -1;
};

}  // namespace opdiff
