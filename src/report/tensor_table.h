#pragma once

#include <map>
#include <optional>

#include "formats/sheets/csv.h"
#include "judge/ranks/across.h"

namespace opdiff {

// Where a state stands that other ranks may yet change.
struct StateCell {
  uint32_t pair = 0;
  uint64_t offset_bytes = 0;  // From the first row of its run.
  uint32_t size_bytes = 0;
};

// Makes a row for each tensor, on all cores, and passes them to `write` in order. Gives the cells of Diagnosis::open.
std::vector<StateCell> MakeTableRows(const MeasuredRuns& runs, const Diagnosis& diagnosis, WorkerPool& pool,
                                     const std::function<void(const CsvRows&)>& write);

// tensors.csv, written as the runs go by.
class TensorTable {
 public:
  explicit TensorTable(Path path);

  void Add(const CsvRows& rows);
  // The rows since the last call were those of this run.
  void EndRun(const RunId& run, std::vector<StateCell> open);
  // Also gives the values that other ranks explain, or show to be wrong, their new state. The file is left to commit.
  OutputFile& Finish(const std::vector<Revision>& revisions);

 private:
  CsvFile file_;
  // By step and rank. These offsets count from the first row of all.
  std::map<std::pair<std::optional<int64_t>, std::optional<int64_t>>, std::vector<StateCell>> open_;
  uint64_t run_start_bytes_ = 0;
  uint64_t size_bytes_ = 0;  // Of the rows.
};

}  // namespace opdiff
