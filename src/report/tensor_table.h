#pragma once

#include <optional>

#include "diagnose/ranks/across.h"
#include "formats/csv.h"

namespace opdiff {

// Some rows of one run.
struct TableRows {
  RunId run;
  CsvRows csv;
};

// Makes a row for each tensor, on all cores, and passes them to `write` in order.
void MakeTableRows(const MeasuredRuns& runs, const Diagnosis& diagnosis, WorkerPool& pool,
                   const std::function<void(const TableRows&)>& write);

// tensors.csv, written as the runs go by.
class TensorTable {
 public:
  explicit TensorTable(Path path);

  void Add(const TableRows& rows);
  // Also gives the values that other ranks explain, or show to be wrong, their new state. The file is left to commit.
  OutputFile& Finish(const std::vector<Revision>& revisions);

 private:
  // Where the rows of one Add lie.
  struct Piece {
    std::optional<int64_t> step;
    std::optional<int64_t> rank;
    uint64_t offset_bytes = 0;
    uint64_t size_bytes = 0;
  };

  void Revise(const std::vector<Revision>& revisions, const ByteSource& written, OutputFile& copy) const;

  CsvFile file_;
  std::vector<Piece> pieces_;
  uint64_t size_bytes_ = 0;  // Of the rows.
};

}  // namespace opdiff
