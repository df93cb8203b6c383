#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "base/file.h"

namespace opdiff {

// A row of a table that someone may have opened in a spreadsheet program and saved again.
struct TableRow {
  std::span<const std::string> cells;  // Empty ones at the end may be missing. Numbers have a decimal point.
  size_t sheet = 0;                    // From 0.
  uint64_t number = 0;                 // From 1, as a spreadsheet shows it.

  // Without spaces at its ends, or the apostrophe that kept it from being a formula. Empty past the last cell.
  std::string_view Text(size_t index) const;
};

// The row is valid only during the call. Rows without any text are left out.
using RowVisitor = std::function<void(const TableRow&)>;

// Reads CSV or XLSX, whichever the content is.
void ReadTable(const Path& path, const RowVisitor& visit);

// Streams every sheet in order. A formula gives its saved value, and a boolean "TRUE" or "FALSE".
void ReadXlsx(const Path& path, const RowVisitor& visit);

}  // namespace opdiff
