#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "read/source.h"

// For the readers that walk a tree of folders. Only the last two of these throw Error.
namespace opdiff {

// The 3 of a folder or a word named "rank3" or "rank03".
std::optional<int64_t> NumberAfter(std::string_view prefix, const Path& folder);
inline std::optional<int64_t> NumberOf(const Path& folder) { return NumberAfter("", folder); }

// The result has no dots, and no slash at its end.
Path AbsoluteFolder(const Path& folder);

// The list is in natural order, without hidden folders. It is empty if the folder cannot be listed.
std::vector<Path> FoldersIn(const Path& folder);

// It tries only a few entries, so that a large folder of another kind costs little.
bool HasEntry(const Path& folder, const std::function<bool(std::string_view name)>& fits);

// Tells whether a file, or a folder with all that is in it, is part of a dump.
using InDump = std::function<bool(const Path& entry)>;

// Lists the files of tensors at `path` or below it that are no part of the dump.
std::vector<Path> FindUnreadResults(const Path& path, const InDump& in_dump = {});

// Makes a gap of the results in the source's folder and below it that no run reads, such as those saved by hand. The
// paths and parts of the runs need not be known to `in_dump`.
void NoteFilesBeside(Source& source, const InDump& in_dump = {});

}  // namespace opdiff
