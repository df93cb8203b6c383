#pragma once

#include <string>
#include <vector>

#include "compat/msprobe/flags.h"
#include "compat/msprobe/row.h"
#include "formats/xlsx.h"

namespace opdiff::msprobe {

// The titles of the metrics of a mode, as the newest msprobe has them.
std::span<const std::string_view> MetricTitles(Detail basis);

// Which columns a table has, and what stands in them.
class TableLayout {
 public:
  TableLayout(const MeasuredRuns& runs, const CompareFlags& flags);

  std::span<const Column> columns() const { return columns_; }
  // The text of each of the target's call sites. Empty without the column.
  std::vector<std::string> StackCells() const;
  // `stack` is the token of a stack cell, or empty.
  void WriteRow(const Row& row, std::string_view stack, std::string& scratch, CellRows& out) const;

 private:
  void AddColumns(std::initializer_list<std::string_view> titles, size_t width);
  void WriteMeasures(const Row& row, std::string& scratch, CellRows& out) const;
  void WriteVerdict(const Row& row, std::string& scratch, CellRows& out) const;
  void WriteFiles(const ValuePair& pair, std::string& scratch, CellRows& out) const;

  const MeasuredRuns& runs_;
  Detail basis_;
  Edition edition_;
  bool has_stacks_;
  bool has_messages_;
  std::vector<Column> columns_;
};

}  // namespace opdiff::msprobe
