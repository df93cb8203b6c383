#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace opdiff {

// Throws a Shortage or an Error, as the errno value deserves.
[[noreturn]] void FailToWrite(const Path& path, int error_number);

// Throws unless `folder` is a writable folder, or could be created as one. Changes nothing.
void CheckOutputFolder(const Path& folder);
// With those above it.
void CreateFolders(const Path& folder);

// A file that appears under its name only once it is whole. Without Commit(), nothing is left.
class OutputFile {
 public:
  // Creates the folders above `path`.
  explicit OutputFile(Path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  const Path& path() const { return path_; }

  // Not buffered: pass large pieces.
  void Write(std::string_view bytes);
  // Replaces bytes that were written. Later writes go on at the end.
  void Overwrite(uint64_t offset_bytes, std::string_view bytes);
  // Replaces all that was written with what `edit` writes to the copy.
  void Rewrite(const std::function<void(const ByteSource& written, OutputFile& copy)>& edit);
  // Puts `bytes` before all that was written. This copies the file.
  void Prepend(std::string_view bytes);
  // Replaces any file of that name.
  void Commit();
  // No older file goes before all these are whole, and none stays beside a new one. The last to appear is the last
  // here.
  static void CommitTogether(const std::vector<OutputFile*>& files);

 private:
  void Close();
  void Rename();

  Path path_;
  Path draft_;
  int descriptor_ = -1;
};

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
