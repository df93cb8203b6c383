#include "read/folders.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "read/side_files.h"

namespace opdiff {

std::optional<int64_t> NumberAfter(std::string_view prefix, const Path& folder) {
  const std::string name = folder.filename();
  return name.starts_with(prefix) ? ParseCount(name.substr(prefix.size())) : std::nullopt;
}

Path AbsoluteFolder(const Path& folder) {
  std::error_code ignored;
  const Path path = std::filesystem::absolute(folder, ignored).lexically_normal();
  return path.has_filename() ? path : path.parent_path();
}

std::vector<Path> FoldersIn(const Path& folder) {
  std::vector<Path> folders;
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    std::error_code ignored;
    if (it->is_directory(ignored) && !it->path().filename().native().starts_with('.')) folders.push_back(it->path());
  }
  std::ranges::sort(folders, NaturalLess, [](const Path& path) { return std::string_view(path.native()); });
  return folders;
}

bool HasEntry(const Path& folder, const std::function<bool(std::string_view name)>& fits) {
  constexpr size_t kEntriesTried = 64;
  size_t tried = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder, error), end; !error && it != end && tried++ < kEntriesTried;
       it.increment(error)) {
    if (fits(it->path().filename().native())) return true;
  }
  return false;
}

void NoteFilesBeside(Source& source) {
  std::vector<std::string> names;
  for (const Path& entry : ListFolder(source.path)) {
    if (NamesNumbers(entry) && !source.reader->Owns(entry.filename().native())) names.push_back(entry.filename());
  }
  if (names.empty()) return;
  source.gaps.push_back(
      Format("{}: has {} beside its dump; compare such files by their own paths, and keep them elsewhere",
             source.path.native(), Listed(names)));
}

}  // namespace opdiff
