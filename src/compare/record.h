#pragma once

#include <string>
#include <vector>

#include "compare/result.h"

namespace opdiff {

// What runs made of the files that give hints. An entry is a mistake only if no run of all uses it.
struct HintUse {
  struct Entry {
    uint64_t line = 0;
    bool used = false;
    std::string complaint;
  };
  struct Listing {
    std::string path;
    std::vector<Entry> entries;
  };

  std::vector<std::string> warnings;
  std::vector<Listing> listings;

  // `later` is of the same files.
  void Add(const HintUse& later);
  // Those above, and one for each entry that matched nothing.
  std::vector<std::string> AllWarnings() const;
};

// All that one unit of work gives to the result: a pair of runs, a sample of two models, or the plan. Plain data.
struct UnitRecord {
  Result share;  // As if the unit were all, but without a verdict, and with findings that are not yet merged.
  RunId run;
  std::vector<std::string> matched;  // The patterns of the settings that name one of its operators.
  HintUse hints;
  std::optional<RankTrace> trace;  // If its findings count.
};

inline UnitRecord RecordOfMessages(std::vector<std::string> gaps, std::vector<std::string> warnings = {}) {
  return {.share = {.gaps = std::move(gaps), .warnings = std::move(warnings)}};
}

}  // namespace opdiff
