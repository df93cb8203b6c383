#include "formats/sheets/table_reader.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "base/format.h"
#include "base/text.h"
#include "formats/sheets/csv.h"
#include "formats/text/unicode.h"

namespace opdiff {
namespace {

// How many of the first rows it parts into one and the same number of cells, and that number less one.
std::pair<size_t, size_t> Regularity(std::string_view text, char separator) {
  constexpr size_t kRowsTried = 50;
  std::map<size_t, size_t> rows_by_count;
  size_t rows = 0;
  size_t count = 0;
  bool quoted = false;
  for (size_t at = 0; at <= text.size() && rows < kRowsTried; ++at) {
    const char c = at < text.size() ? text[at] : '\n';
    quoted = quoted != (c == '"');
    if (quoted) continue;
    if (c == separator) ++count;
    if ((c != '\n' && c != '\r') || count == 0) continue;
    ++rows_by_count[std::exchange(count, 0)];
    ++rows;
  }
  std::pair<size_t, size_t> best;
  for (const auto& [separators, alike] : rows_by_count) best = std::max(best, {alike, separators});
  return best;
}

// A title above the table, a shape or a decimal number may hold a comma that parts nothing.
char SeparatorOf(std::string_view text) {
  constexpr std::string_view kSeparators = ",;\t";
  return *std::ranges::max_element(kSeparators, {}, [&](char separator) { return Regularity(text, separator); });
}

class CsvParser {
 public:
  CsvParser(const Path& path, const RowVisitor& visit) : path_(path), visit_(visit) {}

  void Take(std::string_view text) {
    if (separator_ == 0) separator_ = SeparatorOf(text);
    for (const char c : text) {
      if (c == '"' && (quoted_ || previous_ == '"' || IsBlank(cells_[count_]))) {
        if (!quoted_ && previous_ == '"') cells_[count_] += c;
        if (!quoted_ && previous_ != '"') cells_[count_].clear();
        quoted_ = !quoted_;
      } else if (quoted_ || (c != separator_ && c != '\n' && c != '\r')) {
        cells_[count_] += c;
        previous_ = 0;
        continue;
      } else if (c == separator_) {
        EndCell();
      } else if (c == '\r' || previous_ != '\r') {
        EndRow();
      }
      previous_ = c;
    }
  }

  void Finish() {
    if (quoted_ || (count_ + 1 < width_ && (count_ > 0 || !IsBlank(cells_[0])))) {
      Fail("{}: is truncated, or lacks a closing quote, in row {}; copy or write the table again", path_.native(),
           row_number_ + 1);
    }
    EndRow();
  }

 private:
  static bool IsBlank(std::string_view text) { return text.find_first_not_of(' ') == std::string_view::npos; }

  void EndCell() {
    std::string& cell = cells_[count_];
    // Where semicolons part the cells, it is because numbers have a decimal comma.
    if (separator_ != ',' && cell.find_first_not_of("0123456789,eE+-% ") == std::string::npos &&
        std::count(cell.begin(), cell.end(), ',') == 1) {
      std::replace(cell.begin(), cell.end(), ',', '.');
    }
    if (++count_ == cells_.size()) cells_.emplace_back();
    cells_[count_].clear();
  }

  void EndRow() {
    EndCell();
    const std::span<const std::string> cells(cells_.data(), count_);
    ++row_number_;
    const bool names_separator = width_ == 0 && cells[0] == "sep=";
    if (!names_separator && !std::all_of(cells.begin(), cells.end(), IsBlank)) {
      if (width_ == 0) width_ = count_;
      visit_({.cells = cells, .number = row_number_});
    }
    count_ = 0;
    cells_[0].clear();
  }

  const Path& path_;
  const RowVisitor& visit_;
  std::vector<std::string> cells_{1};  // The cells past count_ are kept only to reuse their memory.
  size_t count_ = 0;
  size_t width_ = 0;  // The first row has so many cells.
  uint64_t row_number_ = 0;
  char separator_ = 0;
  char previous_ = 0;  // The last character, if it was not a cell's content.
  bool quoted_ = false;
};

// Streams UTF-8 or UTF-16 with any line ends. The first lines show whether commas, semicolons or tabs part the cells.
// Throws Error if the file ends within a row.
void ReadCsv(const Path& path, const RowVisitor& visit) {
  CsvParser parser(path, visit);
  ReadText(File(path), [&](std::string_view text) { parser.Take(text); });
  parser.Finish();
}

}  // namespace

std::string_view TableRow::Text(size_t index) const {
  return index < cells.size() ? CsvRows::WithoutGuard(Trimmed(cells[index])) : std::string_view();
}

void ReadTable(const Path& path, const RowVisitor& visit) {
  const File file(path);
  const std::string start = file.FirstBytes(4);
  if (start == "\xD0\xCF\x11\xE0") {
    Fail("{}: is a workbook with a password, or of Excel 97-2003; save it as plain XLSX or as CSV", path.native());
  }
  start == "PK\3\4" ? ReadXlsx(path, visit) : ReadCsv(path, visit);
}

}  // namespace opdiff
