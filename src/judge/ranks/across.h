#pragma once

#include <string>
#include <vector>

#include "diagnose/diagnosis.h"
#include "judge/ranks/trace.h"

namespace opdiff {

// Sorts, and drops repeats.
void SortRanks(std::vector<int64_t>& ranks);

// The ranks that make a fault themselves, sorted.
std::vector<int64_t> RanksOf(const Finding& finding);

// Joins it to an item of the same step and way, if there is one.
void AddSpread(const Spread& more, std::vector<Spread>& spread);

// A value whose state only the other ranks could tell: a faulty one inherits, or a replica is faulty.
struct Revision {
  RunId run;
  uint32_t pair = 0;  // Into that run's Pairing::values.
  std::string tensor;
  State state = State::kInherited;
};

// Ranks against execution order. It is empty unless there are several ranks, and its size is bounded.
struct RankMap {
  // Where an error begins on a rank, or arrives from another.
  struct Event {
    uint32_t op = 0;
    std::string name;
    int64_t from = -1;  // The rank that it comes from; negative where it begins.
  };
  struct Row {
    RunId run;
    uint32_t ops = 0;
    std::vector<Cell> cells;
    std::vector<Event> events;
  };

  std::vector<Row> rows;  // By step, then rank.
  uint64_t steps_left_out = 0;
};

struct AcrossRanks {
  std::vector<Finding> findings;    // Those that stand, the first cause first, for MergeFindings.
  std::vector<Revision> revisions;  // By step, rank and pair.
  uint64_t inheriting = 0;          // Further operators that inherit, since their findings fell.
  std::vector<std::string> gaps;
  RankMap map;
};

// Follows each error back to the rank where it began, and holds replicas against each other. The findings come in the
// order of their runs. `all_ranks` are those that the target holds, compared or not.
AcrossRanks JudgeAcrossRanks(std::vector<RankTrace> traces, std::vector<Finding> findings,
                             const std::vector<int64_t>& all_ranks = {});

}  // namespace opdiff
