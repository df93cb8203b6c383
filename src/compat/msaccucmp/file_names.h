#pragma once

#include <map>
#include <mutex>
#include <string>

#include "base/file.h"

namespace opdiff::msaccucmp {

// Names the files of an output folder. A name that is too long for a file system becomes the hex digits of its
// version-3 UUID, with its suffix, and is listed in a table of "new,old". Thread-safe.
class FileNames {
 public:
  explicit FileNames(Path folder) : folder_(std::move(folder)) {}

  Path PathOf(const std::string& text);
  // Adds the shortened names, if there are any, to the table of this name in the folder.
  void WriteTable(const std::string& table_name) const;
  bool shortened() const { return !real_names_.empty(); }

 private:
  Path folder_;
  std::mutex mutex_;
  std::map<std::string, std::string> real_names_;
};

}  // namespace opdiff::msaccucmp
