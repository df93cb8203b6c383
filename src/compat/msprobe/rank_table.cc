#include "compat/msprobe/rank_table.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "compat/msprobe/cells.h"
#include "compat/msprobe/columns.h"

#include "formats/table_reader.h"
#include "formats/unicode.h"

namespace opdiff::msprobe {
namespace {

// compare_result_rankN[-rankN]_TIME[_part_N].csv or .xlsx.
struct TableName {
  int64_t rank = 0;
  std::string version;  // The time, then the suffix: the greatest is taken.
  int64_t part = 1;
};

bool Skip(std::string_view start, std::string_view& text) {
  if (!text.starts_with(start)) return false;
  text.remove_prefix(start.size());
  return true;
}

std::string_view TakeDigits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

std::optional<TableName> ParseName(const Path& path) {
  const std::string name = Lowercase(path.filename().native());
  std::string_view rest = name;
  if (!Skip("compare_result_rank", rest)) return std::nullopt;
  TableName parsed{.rank = ParseCount(TakeDigits(rest)).value_or(0)};
  if (Skip("-rank", rest)) TakeDigits(rest);
  if (Skip("_", rest)) parsed.version = TakeDigits(rest);
  if (Skip("_part_", rest)) parsed.part = ParseCount(TakeDigits(rest)).value_or(0);
  if (rest != ".csv" && rest != ".xlsx") return std::nullopt;
  parsed.version += rest;
  return parsed;
}

// Reads one file. Each sheet has its own header, where a person may have moved columns or put notes above.
class PartReader {
 public:
  PartReader(const Path& path, const std::function<bool(std::string_view)>& wanted, RankTable& table)
      : path_(path), wanted_(wanted), table_(table) {}

  void Read() {
    ReadTable(path_, [&](const TableRow& row) { row.sheet == sheet_ ? TakeRow(row) : TryHeader(row); });
    if (!sheet_) {
      Fail("{}: has no column NPU Name, so it is not a table of msprobe compare; write it again", path_.native());
    }
    if (!has_rows_) Fail("{}: has a header but no rows; copy or write the table again", path_.native());
  }

 private:
  void TryHeader(const TableRow& row) {
    const auto place = [&](std::string_view title) {
      const auto same = [&](const std::string& cell) { return Lowercase(Trimmed(cell)) == Lowercase(title); };
      return static_cast<size_t>(std::find_if(row.cells.begin(), row.cells.end(), same) - row.cells.begin());
    };
    name_place_ = place("NPU Name");
    if (name_place_ == row.cells.size()) return;
    sheet_ = row.sheet;
    width_ = row.cells.size();
    if (table_.titles.empty()) {
      for (const std::string& cell : row.cells) {
        if (!Trimmed(cell).empty() && cell != "NPU_Stack_Info") table_.titles.emplace_back(Trimmed(cell));
      }
    }
    places_.clear();
    for (const std::string& title : table_.titles) {
      if (places_.emplace_back(place(title)) < width_) continue;
      Fail("{}: row {} of sheet {} lacks the column {}, which the part before has; write the table again",
           path_.native(), row.number, row.sheet + 1, title);
    }
  }

  void TakeRow(const TableRow& row) {
    const std::string_view name = row.Text(name_place_);
    has_rows_ = true;
    if (!IsUtf8(name)) {
      Fail("{}: row {} is not UTF-8; save the table as XLSX or as CSV UTF-8", path_.native(), row.number);
    }
    if (name == kAbsent || name.empty() || !wanted_(name)) return;
    if (Lowercase(path_.extension().native()) == ".csv" && !row.Text(width_).empty()) {
      Fail("{}: row {} has more cells than the header; quote any cell that holds a comma", path_.native(), row.number);
    }
    const auto [entry, is_new] = table_.rows.try_emplace(std::string(name));
    if (!is_new) return;
    for (const size_t place : places_) entry->second.emplace_back(row.Text(place));
  }

  const Path& path_;
  const std::function<bool(std::string_view)>& wanted_;
  RankTable& table_;
  std::optional<size_t> sheet_;  // That of the last header.
  bool has_rows_ = false;
  size_t width_ = 0;
  size_t name_place_ = 0;
  std::vector<size_t> places_;  // Of the table's titles.
};

Detail BasisOf(const RankTable& table) {
  for (const Detail basis : {Detail::kElements, Detail::kChecksums}) {
    for (const std::string_view title : MetricTitles(basis)) {
      if (title != "MaxRelativeErr" && table.Find(title)) return basis;
    }
  }
  return Detail::kStatistics;
}

}  // namespace

std::vector<RankFiles> FindRankFiles(const Path& folder, std::vector<std::string>& warnings) {
  std::map<int64_t, std::map<std::string, RankFiles>> versions;
  for (const Path& path : ListFolder(folder)) {
    if (const std::optional<TableName> name = ParseName(path)) {
      RankFiles& files = versions[name->rank][name->version];
      files.rank = name->rank;
      if (files.parts.try_emplace(name->part, path).second) continue;
    }
    if (path.filename().native().starts_with("compare_result_rank") && path.extension() != ".json") {
      warnings.push_back(Format("{}: is left out; name one table for each rank compare_result_rankN_TIME.csv or .xlsx",
                                path.native()));
    }
  }
  std::vector<RankFiles> ranks;
  for (const auto& [rank, tables] : versions) {
    const RankFiles& newest = ranks.emplace_back(tables.rbegin()->second);
    if (tables.size() == 1) continue;
    warnings.push_back(Format("{}: is the one taken of {} tables for rank {}; move it away to take another",
                              newest.parts.begin()->second.native(), tables.size(), rank));
  }
  return ranks;
}

std::optional<size_t> RankTable::Find(std::string_view title) const {
  const auto found = std::find_if(titles.begin(), titles.end(),
                                  [&](const std::string& own) { return Lowercase(own) == Lowercase(title); });
  return found == titles.end() ? std::nullopt : std::optional<size_t>(found - titles.begin());
}

RankTable ReadRankTable(const RankFiles& files, const std::function<bool(std::string_view)>& wanted) {
  RankTable table{.rank = files.rank, .path = files.parts.begin()->second};
  // A table that was split has at least two parts.
  const bool is_split = Contains(table.path.filename().native(), "_part_");
  for (int64_t part = 1; part <= std::max<int64_t>(files.parts.rbegin()->first, is_split ? 2 : 1); ++part) {
    if (!files.parts.contains(part)) {
      Fail("{}: part {} of this table is missing; copy all its parts", table.path.native(), part);
    }
    PartReader(files.parts.at(part), wanted, table).Read();
  }
  table.basis = BasisOf(table);
  return table;
}

}  // namespace opdiff::msprobe
