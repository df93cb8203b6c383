#include "shard/findings.h"

#include "run/sharding.h"

namespace opdiff::shard {

void DropReplays(const MeasuredRuns& runs, Evidence& evidence) {
  if (runs.target.sharding) evidence.replays.assign(evidence.replays.size(), std::nullopt);
}

void PlaceFindings(const MeasuredRuns& runs, Diagnosis& diagnosis, WorkerPool& /*pool*/) {
  if (!runs.target.sharding) return;
  for (Finding& finding : diagnosis.findings) finding.communicates = false;
}

}  // namespace opdiff::shard
