#include "diagnose/ranks/trace.h"

namespace opdiff {

RankTrace TraceRank(const MeasuredRuns& runs, const Diagnosis& /*diagnosis*/) { return {.run = runs.id}; }

}  // namespace opdiff
