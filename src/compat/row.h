#pragma once

#include <string>
#include <vector>

#include "compare/measured_runs.h"
#include "compat/cells.h"

namespace opdiff::msprobe {

enum class Severity : uint8_t { kPass, kWarning, kError };

// One line of the table, for one pair of values.
struct Row {
  const ValuePair* pair;
  Side target;
  Side golden;
  bool is_output = false;
  bool compared = false;  // It holds tensors, and their values were set against each other.
  std::array<StatisticDiff, kStatisticCount> diffs;
  MetricCells metrics;
  Severity severity = Severity::kPass;
  std::string messages;  // JSON strings, joined by commas.

  // A message of Severity::kPass is a note, and leaves the result as it is.
  void Add(Severity level, std::string_view message);
};

// Replaces `rows` with those of one operator, measured but not yet judged.
void MakeRows(const MeasuredRuns& runs, const OpPair& op, std::vector<Row>& rows);

}  // namespace opdiff::msprobe
