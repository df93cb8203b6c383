#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "read/source.h"

// For the readers that walk a tree of folders. Only the last of these throws Error.
namespace opdiff {

// The 3 of a folder named "rank3" or "rank03".
std::optional<int64_t> NumberAfter(std::string_view prefix, const Path& folder);
inline std::optional<int64_t> NumberOf(const Path& folder) { return NumberAfter("", folder); }

// Without dots, and without a slash at its end.
Path AbsoluteFolder(const Path& folder);

// In natural order, without hidden ones. None if the folder cannot be listed.
std::vector<Path> FoldersIn(const Path& folder);

// It tries only a few entries, so that a large folder of another kind costs little.
bool HasEntry(const Path& folder, const std::function<bool(std::string_view name)>& fits);

// Results that were saved by hand beside a dump are no part of it, so they become a gap.
void NoteFilesBeside(Source& source);

}  // namespace opdiff
