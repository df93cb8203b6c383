#include "read/folders.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "formats/polygraphy/saved.h"
#include "read/side_files.h"

namespace opdiff {
namespace {

using FolderIds = std::set<std::pair<dev_t, ino_t>>;

// Links may lead to a folder again, so `seen` has those that were entered.
void AddUnreadResults(const Path& path, const InDump& in_dump, FolderIds& seen, std::vector<Path>& found) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) {
    if (NamesNumbers(path) || (path.extension() == ".json" && polygraphy::IsSaved(path))) found.push_back(path);
    return;
  }
  if (!seen.emplace(status.st_dev, status.st_ino).second) return;
  for (const Path& entry : ListFolder(path)) {
    if (!in_dump || !in_dump(entry)) AddUnreadResults(entry, in_dump, seen, found);
  }
}

}  // namespace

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

std::vector<Path> FindUnreadResults(const Path& path, const InDump& in_dump) {
  FolderIds seen;
  std::vector<Path> found;
  AddUnreadResults(path, in_dump, seen, found);
  return found;
}

void NoteFilesBeside(Source& source, const InDump& in_dump) {
  if (!IsFolder(source.path)) return;
  std::set<Path> read;
  for (const RunPlace& place : source.runs) {
    read.insert(place.path);
    read.insert(place.parts.begin(), place.parts.end());
  }
  const auto is_read = [&](const Path& entry) { return read.contains(entry) || (in_dump && in_dump(entry)); };
  std::vector<std::string> names;
  for (const Path& file : FindUnreadResults(source.path, is_read))
    names.push_back(file.lexically_relative(source.path));
  if (names.empty()) return;
  source.gaps.push_back(
      Format("{}: has {} beside its dump; compare such files by their own paths, and keep them elsewhere",
             source.path.native(), Listed(names)));
}

}  // namespace opdiff
