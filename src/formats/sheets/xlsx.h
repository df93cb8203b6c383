#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/sheets/csv.h"
#include "formats/zip/zip.h"

namespace opdiff {

// What a sheet holds below its header.
inline constexpr uint64_t kMaxSheetRows = (uint64_t{1} << 20) - 1;

struct Column {
  std::string_view title;
  size_t width = 0;  // The width is in characters, and grows to fit the title.
};

// Adds the rows of items [first, end), on any thread.
using RowFormat = std::function<void(size_t first, size_t end, CellRows&)>;

struct Sheet {
  std::string name;  // It is changed as far as needed to be valid and unique.
  std::span<const Column> columns;
  uint64_t row_count = 0;  // What `format` makes of all items. At most kMaxSheetRows.
  size_t item_count = 0;
  RowFormat format;
};

// Streams a workbook whose sheets each have a frozen header with filters.
class XlsxFile {
 public:
  explicit XlsxFile(Path path) : zip_(std::move(path)) {}

  // Stores a text once, and returns the token for CellRows::Recurring. Not thread-safe.
  std::string Share(std::string_view text);
  void Write(const Sheet& sheet, WorkerPool& pool);
  // Without this, no file is left.
  void Commit();

 private:
  std::string UniqueName(std::string_view wish) const;

  ZipWriter zip_;
  std::vector<std::string> sheet_names_;
  std::string filter_ranges_;
  std::string shared_texts_;
  uint64_t shared_count_ = 0;
};

// Returns true if `text` starts with _xHHHH_, which is how a cell holds a character that XML cannot.
bool StartsWithXlsxEscape(std::string_view text);

}  // namespace opdiff
