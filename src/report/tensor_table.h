#pragma once

#include <optional>

#include "compare/result.h"
#include "formats/csv.h"

namespace opdiff {

// Some rows of one run.
struct TableRows {
  // Where the state of a faulty value starts. Another rank may yet explain it.
  struct FaultyCell {
    uint32_t pair = 0;
    uint64_t offset_bytes = 0;
  };

  RunId run;
  CsvRows csv;
  std::vector<FaultyCell> faulty;
};

// Makes a row for each tensor, on all cores, and passes them to `write` in order.
void MakeTableRows(const MeasuredRuns& runs, const Diagnosis& diagnosis, WorkerPool& pool,
                   const std::function<void(const TableRows&)>& write);

// tensors.csv, written as the runs go by.
class TensorTable {
 public:
  explicit TensorTable(Path path) : path_(std::move(path)) {}

  void Add(const TableRows& rows);
  void Commit(const Result& result);

 private:
  // Late, so that a comparison that cannot start leaves no folder behind.
  CsvFile& Open();

  Path path_;
  std::optional<CsvFile> file_;
};

}  // namespace opdiff
