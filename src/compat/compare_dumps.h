#pragma once

#include <string>
#include <vector>

#include "compat/flags.h"
#include "compat/table.h"

namespace opdiff::msprobe {

struct WrittenTable {
  Path path;
  TableCounts counts;
};

struct CompareOutcome {
  std::vector<WrittenTable> tables;
  std::vector<std::string> warnings;
  std::vector<std::string> failures;  // What was lost and that no row of a table can show.
};

// msprobe's `compare`: one table for each pair of runs. Throws Error if none can be tried.
CompareOutcome CompareDumps(const CompareFlags& flags, WorkerPool& pool, Progress* progress);

}  // namespace opdiff::msprobe
