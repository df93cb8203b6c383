#pragma once

#include <memory>

#include "diagnose/diagnosis.h"

namespace opdiff::shard {

// Tells the judge what the ranks show among themselves, and says on which rank each fault lies. It is null unless a
// side was joined, and must not outlive the runs.
std::unique_ptr<Inspector> InspectRanks(const MeasuredRuns& runs, WorkerPool& pool);

}  // namespace opdiff::shard
