#pragma once

#include "compare/units.h"
#include "parts/part.h"

namespace opdiff {

// A comparison that is planned, to be measured in parts.
class Division {
 public:
  // `flag` is what asked for parts, for messages. Throws Error.
  Division(const CompareOptions& options, std::string_view flag, bool node_local, WorkerPool& pool);

  // Ranks that are joined count as one.
  size_t rank_count() const { return by_rank_.size(); }

  PartHead HeadOf(PartNumber number) const;
  void Measure(const PartHead& head, const Path& path, Progress* progress) const;

 private:
  void PlanForNode(const Sides& sides);

  const CompareOptions& options_;
  WorkerPool& pool_;
  HintFiles hints_;
  Plan plan_;
  std::vector<std::vector<size_t>> by_rank_;
  PartHead common_;
};

// What becomes of the file that an earlier command left under a part's name.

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
