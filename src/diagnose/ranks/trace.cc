#include "diagnose/ranks/trace.h"

#include <algorithm>

#include "diagnose/blame/expectation.h"
#include "diagnose/rounding.h"

namespace opdiff {

RankTrace TraceRank(const MeasuredRuns& runs, const Diagnosis& /*diagnosis*/) { return {.run = runs.id}; }

bool MayBringRounding(const Finding& finding, const Evidence& evidence) {
  constexpr double kLongestCreep = 1000;  // In floors.

  // Where communications are not recorded, a later stage of a pipeline shows only as a rank with inexact inputs.
  const bool enters = finding.cause == Cause::kInputData && finding.run.rank > 0;
  return finding.run.rank && (finding.communicates || enters) && !finding.replay &&
         finding.error <= std::min(kLargestBaseline, kLongestCreep * Floor(evidence.precision));
}

}  // namespace opdiff
