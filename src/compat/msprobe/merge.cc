#include "compat/msprobe/merge.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "compat/msprobe/columns.h"
#include "compat/msprobe/merge_config.h"
#include "compat/msprobe/rank_table.h"
#include "compat/timestamp.h"
#include "formats/xlsx.h"
#include "match/mapping.h"

namespace opdiff::msprobe {
namespace {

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

// Either leaves empty cells, which could pass for agreement.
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
