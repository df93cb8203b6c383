#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compare/measured_runs.h"
#include "compat/msprobe/flags.h"
#include "formats/sheets/csv.h"
#include "measure/metrics.h"
#include "run/run.h"

namespace opdiff::msprobe {

// The text of msprobe's cells.

inline constexpr std::string_view kAbsent = "N/A";

// How msprobe describes one side of a row.
class Side {
 public:
  // Null for a side that has no such row.
  explicit Side(const Value* value);

  std::string_view dtype() const { return dtype_; }
  const Scalar& statistic(size_t index) const { return statistics_[index]; }
  std::string_view RequiresGrad() const;
  std::string Checksum() const;
  bool HasNonFiniteExtreme() const;

  // It may lie in `scratch`.
  std::string_view Name(const Run& run, Edition edition, std::string& scratch) const;
  void WriteShape(std::string& scratch, CellRows& rows) const;
  void WriteStatistics(Edition edition, CellRows& rows) const;

 private:
  const Value* value_;
  std::string_view dtype_ = kAbsent;
  std::array<Scalar, kStatisticCount> statistics_;
  bool checksum_is_text_ = false;
};

// The "diff" and "RelativeErr" cells of one statistic.
struct StatisticDiff {
  std::string_view word = kAbsent;  // Stands in both cells, unless it is empty.
  double diff = 0;
  std::optional<double> percent;  // Nothing where the golden is 0, which prints as "inf".
  bool numeric = false;           // Both cells are numbers.

  static StatisticDiff Of(const Scalar& target, const Scalar& golden);
  bool IsInfinite() const { return word.empty() ? !percent : word.ends_with("inf"); }
  void WriteDiff(Edition edition, CellRows& rows) const;
  void WriteRelativeError(Edition edition, std::string& scratch, CellRows& rows) const;
};

// The six cells of tensor mode, rounded as they are printed.
struct MetricCells {
  enum Column : uint8_t { kCosine, kDistance, kMaxAbsolute, kMaxRelative, kThousandth, kFiveThousandths, kCount };

  std::string_view word = "unsupported";  // Stands in each cell that has no number.
  std::array<std::optional<double>, kCount> numbers;
  bool shapes_differ = false;

  static MetricCells Of(const Metrics& metrics, const Value& target, const Value& golden);
  void Write(Edition edition, CellRows& rows) const;
};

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
