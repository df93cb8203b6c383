#pragma once

#include <mutex>

#include "base/file.h"

namespace opdiff {

// The list of files and folders that must not outlive the program. While one of these objects lives, no other thread
// can use the list: so make a file and add it within one object's life, and an interruption sees both or neither.
class Temporaries {
 public:
  Temporaries();

  void Add(const Path& path);
  // It has been renamed.
  void Forget(const Path& path);
  // From the disk, with all that it holds, and from the list.
  void Remove(const Path& path);
  // Whether `path` lies inside a folder of the list.
  bool Encloses(const Path& path) const;

  // For a program that is about to end without unwinding. Other threads never get the list again.
  static void RemoveAll();

 private:
  struct List;

  static List& Shared();

  List& list_;
  std::lock_guard<std::recursive_mutex> lock_;
};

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
