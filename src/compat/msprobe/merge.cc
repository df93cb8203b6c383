// `merge_result` reads back the table that `compare` wrote for each rank, and sets the ranks side by side.

#include "compat/msprobe/merge.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string_view>

#include "base/file.h"
#include "base/format.h"
#include "base/text.h"
#include "compat/msprobe/cells.h"
#include "compat/msprobe/table.h"
#include "compat/timestamp.h"
#include "formats/sheets/table_reader.h"
#include "formats/sheets/xlsx.h"
#include "formats/text/unicode.h"
#include "formats/text/yaml.h"
#include "match/mapping.h"
#include "run/run.h"

namespace opdiff::msprobe {
namespace {

struct RankFiles {
  int64_t rank = 0;
  std::map<int64_t, Path> parts;  // The keys are the parts' numbers, from 1.
};

struct RankTable {
  int64_t rank = 0;
  Path path;
  Detail basis = Detail::kStatistics;
  std::vector<std::string> titles;
  std::map<std::string, std::vector<std::string>, std::less<>> rows;  // The keys are NPU Names.

  // Nothing if the table lacks the column.
  std::optional<size_t> Find(std::string_view title) const;
};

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
  std::optional<size_t> sheet_;  // The last header was on this sheet.
  bool has_rows_ = false;
  size_t width_ = 0;
  size_t name_place_ = 0;
  std::vector<size_t> places_;  // Each of the table's titles is in this column of the sheet.
};

Detail BasisOf(const RankTable& table) {
  for (const Detail basis : {Detail::kElements, Detail::kChecksums}) {
    for (const std::string_view title : MetricTitles(basis)) {
      if (title != "MaxRelativeErr" && table.Find(title)) return basis;
    }
  }
  return Detail::kStatistics;
}

// The newest table of each rank in a folder, in the order of ranks. Each that is passed over adds a warning.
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

// Keeps the rows whose NPU Name is `wanted`, without their long stack cells. Throws Error.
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

// The YAML file of merge_result. Each item is a scalar, and knows its line.
struct MergeConfig {
  std::vector<YamlNode> apis;
  std::vector<YamlNode> titles;  // Empty for the mode's metrics.
};

// One name may stand for a list of one. Empty items and repeats are dropped.
std::vector<YamlNode> Names(const Path& path, const YamlNode& member) {
  std::vector<YamlNode> names;
  for (const YamlNode& item : member.kind == YamlNode::Kind::kList ? member.children : std::vector{member}) {
    if (item.kind == YamlNode::Kind::kList || item.kind == YamlNode::Kind::kMap) {
      Fail("{}: line {}: {} takes plain names; write each on a line of its own as '- NAME'", path.native(), item.line,
           member.key);
    }
    const auto same = [&](const YamlNode& other) { return other.text == item.text; };
    if (item.kind == YamlNode::Kind::kScalar && !item.text.empty() && std::none_of(names.begin(), names.end(), same)) {
      names.push_back(item);
    }
  }
  return names;
}

MergeConfig ReadMergeConfig(const Path& path) {
  const YamlNode root = ReadYaml(path);
  MergeConfig config;
  for (const YamlNode& member : KeywordMembers(path, root)) {
    if (root.kind != YamlNode::Kind::kMap) break;
    if (member.key != "api" && member.key != "compare_index") {
      Fail("{}: line {}: unknown key '{}'; the keys are api and compare_index", path.native(), member.line, member.key);
    }
    (member.key == "api" ? config.apis : config.titles) = Names(path, member);
  }
  if (config.apis.empty()) {
    Fail("{}: lists no api; name the operators to merge, as in 'api: [Distributed.all_reduce]'", path.native());
  }
  return config;
}

bool Selects(std::string_view api, std::string_view name) {
  for (size_t at = 0; (at = name.find(api, at)) != std::string_view::npos; ++at) {
    if (name.substr(at + api.size()).starts_with('.')) return true;
  }
  return false;
}

// The tables that can be read. `stems` gets the start of the names that were not taken, to suggest one.
std::vector<RankTable> ReadTables(const std::vector<RankFiles>& files, const MergeConfig& config, WorkerPool& pool,
                                  std::set<std::string>& stems, std::vector<std::string>& failures) {
  std::vector<RankTable> tables(files.size());
  std::vector<std::string> errors(files.size());
  std::mutex stems_mutex;
  pool.ForEach(files.size(), [&](size_t i) {
    std::set<std::string> own;
    try {
      tables[i] = ReadRankTable(files[i], [&](std::string_view name) {
        own.emplace(name.substr(0, name.find('.', name.find('.') + 1)));
        return std::any_of(config.apis.begin(), config.apis.end(), [&](auto& api) { return Selects(api.text, name); });
      });
    } catch (const Error& error) {
      errors[i] = error.what();
    }
    const std::lock_guard lock(stems_mutex);
    stems.merge(own);
  });
  std::copy_if(errors.begin(), errors.end(), std::back_inserter(failures), [](auto& text) { return !text.empty(); });
  std::erase_if(tables, [](const RankTable& table) { return table.path.empty(); });
  return tables;
}

template <typename Names>
std::string Suggestion(std::string_view wanted, const Names& names) {
  const std::string nearest = NearestName(wanted, [&](const auto& visit) {
    for (const auto& name : names) visit(name);
  });
  return nearest.empty() ? "" : Format("; the nearest is {}", nearest);
}

std::vector<std::string> SheetTitles(const Path& config_path, const MergeConfig& config,
                                     const std::vector<RankTable>& tables) {
  std::vector<std::string> titles;
  for (const RankTable& table : tables) {
    if (table.basis != tables[0].basis) {
      Fail("{}: has other metrics than {}; merge tables of one mode, all from statistics or all from tensors",
           table.path.native(), tables[0].path.native());
    }
  }
  for (const YamlNode& title : config.titles) {
    titles.push_back(title.text);
    for (const RankTable& table : tables) {
      if (table.Find(title.text)) continue;
      Fail("{}: line {}: {} is not a column of {}{}", config_path.native(), title.line, title.text, table.path.native(),
           Suggestion(title.text, table.titles));
    }
  }
  if (!titles.empty()) return titles;
  const std::span<const std::string_view> metrics = MetricTitles(tables[0].basis);
  titles.assign(metrics.begin(), metrics.end());
  titles.emplace_back("Requires_grad Consistent");
  // The tables of 1.1 lack some.
  std::erase_if(titles, [&](const std::string& title) {
    return std::none_of(tables.begin(), tables.end(), [&](const RankTable& table) { return table.Find(title); });
  });
  if (titles.empty()) Fail("{}: has no column of metrics; write the table again", tables[0].path.native());
  return titles;
}

std::optional<double> FiniteNumber(std::string_view text) {
  const std::optional<double> number = ParseReal(text);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

// One column of one rank's table.
class RankColumn {
 public:
  RankColumn(const RankTable& table, std::string_view title)
      : table_(table),
        place_(table.Find(title)),
        target_max_(table.Find("NPU max")),
        golden_max_(table.Find("Bench max")),
        holds_metric_(std::ranges::any_of(
            MetricTitles(table.basis), [&](std::string_view metric) { return Lowercase(metric) == Lowercase(title); })),
        holds_percent_(table.basis == Detail::kStatistics && Lowercase(title).ends_with("relativeerr")),
        holds_text_(Lowercase(title).ends_with("md5")) {}

  void Write(std::string_view name, CellRows& out) const {
    const auto row = table_.rows.find(name);
    if (row == table_.rows.end() || !place_) return out.Text("");
    const std::vector<std::string>& cells = row->second;
    const std::string& cell = cells[*place_];
    if (holds_metric_ && (cell == kAbsent || cell == "unsupported" || cell == "Nan") && target_max_ && golden_max_) {
      return out.Text(Format("NPU:{}  Bench:{}", cells[*target_max_], cells[*golden_max_]));
    }
    const std::optional<double> number = holds_text_ ? std::nullopt : FiniteNumber(cell);
    if (!number) return out.Text(cell == "TRUE" ? "True" : cell == "FALSE" ? "False" : std::string_view(cell));
    // A spreadsheet program that opened a CSV has read "12.5%" as 0.125.
    holds_percent_&&* number != 0 ? out.Text(Format("{:.15g}%", *number * 100)) : out.Number(*number);
  }

 private:
  const RankTable& table_;
  std::optional<size_t> place_;
  std::optional<size_t> target_max_;
  std::optional<size_t> golden_max_;
  bool holds_metric_;
  bool holds_percent_;
  bool holds_text_;
};

void WriteWorkbook(const Path& path, const std::vector<RankTable>& tables, const std::vector<std::string>& titles,
                   const std::vector<std::string_view>& names, WorkerPool& pool) {
  constexpr size_t kRankWidth = 26;
  std::vector<std::string> ranks(tables.size());
  std::vector<Column> columns{{"NPU Name"}};
  for (const std::string_view name : names) columns[0].width = std::max(columns[0].width, name.size() + 2);
  for (size_t i = 0; i < tables.size(); ++i) {
    ranks[i] = Format("rank{}", tables[i].rank);
    columns.push_back({ranks[i], kRankWidth});
  }
  XlsxFile file(path);
  for (const std::string& title : titles) {
    std::vector<RankColumn> sources;
    sources.reserve(tables.size());
    for (const RankTable& table : tables) sources.emplace_back(table, title);
    const auto format = [&](size_t first, size_t end, CellRows& out) {
      for (const std::string_view name : std::span(names).subspan(first, end - first)) {
        out.Text(name);
        for (const RankColumn& source : sources) source.Write(name, out);
        out.EndRow();
      }
    };
    file.Write({title, columns, names.size(), names.size(), format}, pool);
  }
  file.Commit();
}

std::vector<std::string_view> RowNames(const std::vector<RankTable>& tables) {
  std::set<std::string_view> names;
  for (const RankTable& table : tables) {
    for (const auto& row : table.rows) names.insert(row.first);
  }
  return {names.begin(), names.end()};
}

// A missing column or row leaves empty cells, which could pass for agreement.
void WarnOfUnevenTables(const std::vector<RankTable>& tables, size_t row_count, std::vector<std::string>& warnings) {
  std::vector<std::string> other_columns;
  std::vector<std::string> fewer_rows;
  for (const RankTable& table : tables) {
    const auto has = [&](const std::string& title) { return table.Find(title).has_value(); };
    if (table.titles.size() != tables[0].titles.size() || !std::ranges::all_of(tables[0].titles, has)) {
      other_columns.push_back(Format("rank {}", table.rank));
    }
    if (table.rows.size() < row_count) {
      fewer_rows.push_back(Format("rank {} lacks {}", table.rank, Grouped(row_count - table.rows.size())));
    }
  }
  if (!other_columns.empty()) {
    warnings.push_back(Format("{}: has other columns than {}; check that one command wrote all the tables",
                              tables[0].path.native(), Listed(other_columns, 8)));
  }
  if (!fewer_rows.empty()) {
    warnings.push_back(
        Format("of {}, {}; those cells are empty", Counted(row_count, "selected row"), Listed(fewer_rows, 8)));
  }
}

void Merge(const MergeFlags& flags, WorkerPool& pool, MergeOutcome& outcome) {
  CheckOutputFolder(flags.output);
  const MergeConfig config = ReadMergeConfig(flags.config);
  if (!IsFolder(flags.input)) Fail("{}: is not a folder; give -i the one that compare wrote to", flags.input.native());
  const std::vector<RankFiles> files = FindRankFiles(flags.input, outcome.warnings);
  if (files.size() < 2) {
    Fail(
        "{}: holds {} named compare_result_rankN_TIME.csv or .xlsx; compare the step folders of two or more ranks "
        "first",
        flags.input.native(), files.empty() ? "no table" : "the table of only one rank");
  }
  std::set<std::string> stems;
  const std::vector<RankTable> tables = ReadTables(files, config, pool, stems, outcome.failures);
  if (tables.size() < 2) return;
  const std::vector<std::string> titles = SheetTitles(flags.config, config, tables);
  const std::vector<std::string_view> names = RowNames(tables);
  for (const YamlNode& api : config.apis) {
    if (std::any_of(names.begin(), names.end(), [&](auto name) { return Selects(api.text, name); })) continue;
    (names.empty() ? outcome.failures : outcome.warnings)
        .push_back(Format("{}: line {}: {} matches no row{}", flags.config.native(), api.line, api.text,
                          Suggestion(api.text, stems)));
  }
  if (names.empty()) return;
  if (names.size() > kMaxSheetRows) {
    Fail("{}: selects {} rows, more than a sheet holds; list fewer or longer names under api", flags.config.native(),
         Grouped(names.size()));
  }
  WarnOfUnevenTables(tables, names.size(), outcome.warnings);
  const ReservedTimestamp time(flags.output, std::time(nullptr));
  const Path path = flags.output / Format("multi_ranks_compare_merge_{}.xlsx", time.text());
  WriteWorkbook(path, tables, titles, names, pool);
  outcome.path = path;
  outcome.ranks = tables.size();
  outcome.rows = names.size();
  outcome.sheets = titles.size();
}

}  // namespace

MergeOutcome MergeResults(const MergeFlags& flags, WorkerPool& pool) {
  MergeOutcome outcome;
  try {
    Merge(flags, pool, outcome);
  } catch (const Error& error) {
    outcome.failures.emplace_back(error.what());
  }
  return outcome;
}

}  // namespace opdiff::msprobe
