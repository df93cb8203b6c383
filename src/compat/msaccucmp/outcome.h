#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/file.h"

namespace opdiff::msaccucmp {

// A table that was written.
struct TableSummary {
  Path path;
  uint64_t rows = 0;
  uint64_t compared = 0;  // Rows with metrics.
  uint64_t low = 0;       // Of those, the ones whose cosine is low. See IsLowCosine.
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

}  // namespace opdiff::msaccucmp
