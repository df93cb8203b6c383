#pragma once

#include <ctime>
#include <string>

#include "base/file.h"

namespace opdiff {

// A local time, as the names of msprobe's files have it, that no file in a folder has yet. While this object lives, no
// other process gets the same one, so commands that share a folder never replace each other's files.
class ReservedTimestamp {
 public:
  // Takes the first free second from `earliest` on. Creates the folder. Throws Error.
  ReservedTimestamp(const Path& folder, std::time_t earliest);
  ReservedTimestamp(const ReservedTimestamp&) = delete;
  ReservedTimestamp& operator=(const ReservedTimestamp&) = delete;
  ~ReservedTimestamp();

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  Path marker_;
};

}  // namespace opdiff
