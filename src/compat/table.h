#pragma once

#include <array>
#include <cstdint>

#include "compare/measured_runs.h"

namespace opdiff::msprobe {

struct TableCounts {
  std::array<uint64_t, 3> rows{};  // By Severity.
  uint64_t paired = 0;
  uint64_t tensors = 0;  // Rows that hold one, on either side.
  uint64_t compared = 0;

  TableCounts& operator+=(const TableCounts& other);
};

// Writes msprobe's table for two runs: a row for each of the target's values, then those that only the golden has.
TableCounts WriteTable(const MeasuredRuns& runs, const Path& path, WorkerPool& pool);

}  // namespace opdiff::msprobe
