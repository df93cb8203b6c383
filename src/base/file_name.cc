#include "base/file_name.h"

#include <algorithm>

#include "base/text.h"

namespace opdiff {

bool StaysInFolder(std::string_view relative) {
  // The system would end the path at a NUL.
  if (relative.empty() || relative.starts_with('/') || Contains(relative, {"\0", 1})) return false;
  return !Contains(relative, "..") || std::ranges::count(Split(relative, '/'), "..") == 0;
}

std::string AsFileName(std::string text) {
  for (char& c : text) {
    if (c == '/' || static_cast<uint8_t>(c) < 0x20) c = '_';
  }
  if (text.empty() || text.starts_with('.')) text.insert(text.begin(), '_');
  return text;
}

}  // namespace opdiff
