#pragma once

#include <string>
#include <vector>

#include "compare/hint_use.h"
#include "compare/result.h"

namespace opdiff {

// All that one unit of work gives to the result: a pair of runs, a sample of two models, or the plan. Plain data.
struct UnitRecord {
  Result share;  // As if the unit were all, but without a verdict, and with findings that are not yet merged.
  RunId run;
  std::vector<std::string> matched;  // The patterns of the settings that name one of its operators.
  HintUse hints;
  std::optional<RankTrace> trace;         // If its findings count.
  std::vector<std::string> unless_found;  // Warnings that a finding in that step or an earlier one makes needless.
};

inline UnitRecord RecordOfMessages(std::vector<std::string> gaps, std::vector<std::string> warnings = {}) {
  return {.share = {.gaps = std::move(gaps), .warnings = std::move(warnings)}};
}

}  // namespace opdiff
