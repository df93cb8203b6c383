#pragma once

#include <string>
#include <vector>

#include "compare/measured_runs.h"
#include "compat/msprobe/cells.h"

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
  std::string messages;  // JSON strings, joined by commas. In the older editions, plain lines.
  std::string gap;       // Why it was not compared, or not in full.

  // Only the older editions set these.
  std::string_view verdict;
  bool suspect = false;  // The advisor may name it.
  Fill fill = Fill::kNone;

  // A message of Severity::kPass is a note, and leaves the result as it is.
  void Add(Severity level, std::string_view message);
  void AddGap(Severity level, std::string_view message);
  void AddLine(std::string_view line);

  // A side that does not say is not different.
  bool RequiresGradDiffers() const;
  // Whether the statistics of two boolean tensors disagree.
  bool TruthDiffers() const;
};

// Replaces `rows` with those of one operator, measured but not yet judged.
void MakeRows(const MeasuredRuns& runs, const OpPair& op, std::vector<Row>& rows);

}  // namespace opdiff::msprobe
