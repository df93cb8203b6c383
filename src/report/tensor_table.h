#pragma once

#include <optional>

#include "compare/measured_runs.h"
#include "diagnose/diagnosis.h"
#include "formats/csv.h"

namespace opdiff {

// tensors.csv: a row for each tensor of each run, written as the runs go by.
class TensorTable {
 public:
  explicit TensorTable(Path path) : path_(std::move(path)) {}

  void Add(const MeasuredRuns& runs, const Diagnosis& diagnosis, WorkerPool& pool);
  void Commit() { Open().Commit(); }

 private:
  // Late, so that a comparison that cannot start leaves no folder behind.
  CsvFile& Open();

  Path path_;
  std::optional<CsvFile> file_;
};

}  // namespace opdiff
