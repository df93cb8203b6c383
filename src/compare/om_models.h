#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compare/compare.h"
#include "models/quality.h"

namespace opdiff {

// What a comparison with an .om gives beside its runs.
struct OmOutcome {
  ModelQuality quality;
  std::vector<std::string> gaps;  // Outputs that went unchecked, and samples that could not be run.
  std::vector<std::string> warnings;
};

bool HasOmSide(const CompareOptions& options);

// Runs both models on each sample, in a scratch folder, and shows `visit` their dumps, paired and measured. Throws
// Error for an option that has no use with an .om, and if no sample can be run.
OmOutcome MeasureOmModels(const CompareOptions& options, Stages stages, WorkerPool& pool, Progress* progress,
                          const std::function<void(const MeasuredRuns&)>& visit);

}  // namespace opdiff
