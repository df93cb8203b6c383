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

}  // namespace opdiff
