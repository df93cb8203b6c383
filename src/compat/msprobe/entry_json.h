#pragma once

#include <string>
#include <vector>

#include "compare/measured_runs.h"
#include "formats/text/json_text.h"

// The JSON that -da writes about the entries of one rank. It goes by statistics or checksums, never by elements.
namespace opdiff::msprobe {

struct EntryVerdicts {
  std::vector<uint8_t> differs;  // By target operator.
  uint64_t paired = 0;           // Rows.
  uint64_t compared = 0;         // Output tensors.
  uint64_t not_compared = 0;
  uint64_t undecided = 0;    // Operators in which nothing differs, but something could not be compared.
  uint64_t golden_only = 0;  // Operators.
};

// Writes each of the target's entries with its rows, and whether its outputs are the same.
EntryVerdicts WriteEntries(const MeasuredRuns& runs, const Path& path, WorkerPool& pool);

// A target operator as an item of the file of first differences.
Json DescribeEntry(const MeasuredRuns& runs, const Operator& op);

}  // namespace opdiff::msprobe
