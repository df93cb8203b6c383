#pragma once

#include <string>
#include <string_view>

#include "base/file.h"

namespace opdiff {

// Throws unless `folder` is a writable folder, or could be created as one. Changes nothing.
void CheckOutputFolder(const Path& folder);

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
  // Puts `bytes` before all that was written. This copies the file.
  void Prepend(std::string_view bytes);
  // Replaces any file of that name.
  void Commit();

 private:
  Path path_;
  Path draft_;
  int descriptor_ = -1;
};

}  // namespace opdiff
