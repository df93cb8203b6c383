#pragma once

#include <memory>
#include "compare/compare.h"
#include "models/model_pair.h"

namespace opdiff {

// Runs an .om and its golden on each sample, in a scratch folder, and pairs and measures their dumps.
std::unique_ptr<ModelPair> OpenOmModels(const CompareOptions& options, Stages stages, WorkerPool& pool,
                                        Progress* progress);

}  // namespace opdiff
