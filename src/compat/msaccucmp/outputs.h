#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "base/file.h"
#include "compat/msaccucmp/metric_columns.h"
#include "formats/sheets/csv.h"

namespace opdiff::msaccucmp {

// A table that was written.
struct TableSummary {
  Path path;
  uint64_t rows = 0;
  uint64_t compared = 0;  // Rows with metrics.
  uint64_t low = 0;       // So many of those rows have a cosine that IsLowCosine.
  bool measured = true;   // False for a table that only lists, such as that of -map.
};

// What a command did, for the front end to print in this order. It has failed if there is any failure, or if a table
// that is measured has no row compared.
struct Outcome {
  std::vector<std::string> warnings;
  std::vector<TableSummary> tables;
  std::vector<Path> files;         // Others that were written. Of many, only the first few are printed.
  std::vector<std::string> lines;  // Without their line ends.
  // The arguments of the main command that diagnoses the same inputs. Empty if there is none.
  std::vector<std::string> main_command;
  std::vector<std::string> failures;
};

// A table in msaccucmp's dialect: CRLF, and quotes only where needed. A cell that a spreadsheet would run gets an
// apostrophe. Take the time in its name from a ReservedTimestamp that outlives it.
class ResultCsv {
 public:
  ResultCsv(Path path, const std::vector<std::string>& titles);

  // A row of a table that only lists.
  void Add(const std::vector<std::string>& cells);
  // A row that ends with the metrics and CompareFailReason.
  void Add(std::vector<std::string> cells, const MetricCells& metrics);

  // Without this, no file is left.
  TableSummary Commit();

 private:
  void Write(const std::vector<std::string>& cells);

  CsvFile file_;
  std::string pending_;
  TableSummary summary_;
};

// The titles of a table with metrics: `first`, those of the columns, and CompareFailReason.
std::vector<std::string> TitlesWithMetrics(std::vector<std::string> first, const MetricColumns& columns);

// Names the files of an output folder. A name that is too long for a file system becomes the hex digits of its
// version-3 UUID, with its suffix, and is listed in a table of "new,old". Thread-safe.
class FileNames {
 public:
  explicit FileNames(Path folder) : folder_(std::move(folder)) {}

  Path PathOf(const std::string& text);
  // Adds the shortened names, if there are any, to the table of this name in the folder.
  void WriteTable(const std::string& table_name) const;
  bool shortened() const { return !real_names_.empty(); }

 private:
  Path folder_;
  std::mutex mutex_;
  std::map<std::string, std::string> real_names_;
};

}  // namespace opdiff::msaccucmp
