#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compare/measured_runs.h"
#include "compat/msprobe/flags.h"

namespace opdiff::msprobe {

class ConsistentCheck;

// The titles of the metrics of a mode, as the newest msprobe has them.
std::span<const std::string_view> MetricTitles(Detail basis);

struct TableCounts {
  std::array<uint64_t, 3> rows{};  // The index is a Severity.
  uint64_t paired = 0;
  uint64_t tensors = 0;  // Rows that hold one, on either side.
  uint64_t compared = 0;

  TableCounts& operator+=(const TableCounts& other);
};

struct TableOutputs {
  std::vector<Path> parts;  // The table: one file, unless a long CSV was split.
  Path advice;              // Empty without the advisor.
  TableCounts counts;
};

// Receives whole lines for the screen, in order and one call at a time.
using Log = std::function<void(std::string_view lines)>;

// Writes msprobe's table for two runs: a row for each of the target's values, then those that only the golden has.
// Writes the advisor's file and the log of rows too, where the flags ask for them.
TableOutputs WriteOutputs(const MeasuredRuns& runs, const CompareFlags& flags, const Path& folder,
                          const std::string& stem, WorkerPool& pool, const Log& log,
                          const ConsistentCheck* consistent = nullptr);

}  // namespace opdiff::msprobe
