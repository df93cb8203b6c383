#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compare/options.h"

namespace opdiff {

// A larger count is surely a typing mistake.
inline constexpr uint32_t kMaxParts = 1'000'000;

// Which share of a comparison. The index counts from 0.
struct PartNumber {
  uint32_t index = 0;
  uint32_t count = 1;

  // Parses a text such as "3/8". Throws Error.
  static PartNumber Parse(std::string_view text);
  std::string ToString() const;
  std::string FileName() const;
};

inline constexpr std::string_view kPartExtension = ".opdiff";

// What all parts of one comparison have in common.
struct Job {
  std::string version;  // This release of opdiff made it.
  Invocation invocation;
  uint64_t hints = 0;   // A digest of the files that options name.
  uint64_t inputs = 0;  // A digest of the plan, and of the size and time of its runs. 0 if `node_local`.
  uint32_t parts = 1;
  bool node_local = false;  // Each part sees only some of the runs, and takes all that its target holds.

  // What the conclusion asks of the options.
  std::vector<std::string> include;
  std::vector<std::string> ignore;
  std::vector<std::string> explain;
  std::vector<Tolerance> tolerances;
  Ranges steps;
  Ranges ranks;
};

// What a node holds of one side.
struct SeenSide {
  struct Entry {
    RunId run;
    uint64_t size_bytes = 0;
  };

  std::string path;
  bool lists_steps = false;
  std::vector<Entry> runs;
};

// All that is known of a part before it is measured. Equal heads stand for equal parts.
struct PartHead {
  struct Unit {
    uint64_t order = 0;  // It is the unit's index in the plan.
    RunId run;
  };

  Job job;
  uint32_t index = 0;
  uint64_t files = 0;       // A digest of the size and times of every file that this part may read.
  std::vector<Unit> units;  // In order.

  // These describe the whole plan.
  uint64_t unit_count = 0;
  std::vector<std::string> gaps;
  std::vector<std::string> warnings;
  std::vector<int64_t> all_ranks;
  SeenSide target;  // These two are empty unless the job is `node_local`.
  SeenSide golden;

  PartNumber number() const { return {index, job.parts}; }
};

}  // namespace opdiff
