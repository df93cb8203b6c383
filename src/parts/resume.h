#pragma once

#include "parts/part.h"

// What becomes of the file that an earlier command left under a part's name.
namespace opdiff {

enum class Earlier : uint8_t { kAbsent, kStale, kFinished };

// A file is finished if it is whole, and was made from what `head` was. A stale one is removed, so that no merge takes
// it for the new part, should that fail.
Earlier KeepIfFinished(const Path& path, const PartHead& head);

struct SavedPart {
  Path path;
  size_t runs = 0;
  Earlier earlier = Earlier::kAbsent;
};

// Measures one part into `folder`, unless it is finished there. Throws Error.
SavedPart SavePart(const CompareOptions& options, PartNumber number, bool node_local, const Path& folder,
                   WorkerPool& pool, Progress* progress);

}  // namespace opdiff
