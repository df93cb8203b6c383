#pragma once

#include <optional>
#include <span>

#include "base/file.h"
#include "base/worker_pool.h"
#include "compare/result.h"

namespace opdiff {

// The result that one process would have given, and its three files if `output` is given. Each path is a part or a
// folder of parts. `gaps` are what the caller knows to have gone wrong. Throws Error if no part can be used.
Result MergeParts(std::span<const Path> paths, const std::optional<Path>& output, WorkerPool& pool,
                  Progress* progress = nullptr, const std::vector<std::string>& gaps = {});

}  // namespace opdiff
