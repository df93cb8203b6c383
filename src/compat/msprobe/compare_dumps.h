#pragma once

#include <string>
#include <vector>

#include "compat/msprobe/entry_json.h"
#include "compat/msprobe/first_difference.h"
#include "compat/msprobe/flags.h"
#include "compat/msprobe/table.h"

namespace opdiff::msprobe {

struct WrittenEntries {
  Path path;
  EntryVerdicts verdicts;
};

// What -da found in one step.
struct Analysis {
  std::vector<WrittenEntries> ranks;
  std::vector<Suspect> suspects;
  Path path;  // This file lists the suspects, if there are any.
};

struct CompareOutcome {
  std::vector<TableOutputs> tables;
  std::vector<Analysis> analyses;
  std::vector<Path> data_mappings;  // That -lm made.
  std::vector<std::string> warnings;
  std::vector<std::string> failures;  // What was lost and that no row of a table can show.
};

// msprobe's `compare`: one table, or with -da one JSON file, for each pair of runs. Throws Error if none can be tried.
CompareOutcome CompareDumps(const CompareFlags& flags, WorkerPool& pool, const Log& log, Progress* progress);

}  // namespace opdiff::msprobe
