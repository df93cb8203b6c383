#pragma once

#include "base/file.h"
#include "base/progress.h"
#include "base/worker_pool.h"
#include "run/run.h"

namespace opdiff {

// The parts of a run that cost time to read, and that not every command needs.
struct ReadOptions {
  bool call_sites = true;
  bool parents = true;
};

// Whether a file starts as a dump.json or debug.json does.
bool LooksLikeFrameworkDump(const Path& file);

// The dump_tensor_data folder that belongs to a dump's JSON file.
std::optional<Path> FindTensorFolder(const Path& file);

// Reads the JSON file of a PyTorch or MindSpore dump, and those beside it. The whole entries before any damage are
// kept, and the damage becomes a gap. Throws Error if there are none.
Run ReadFrameworkDump(const Path& file, const ReadOptions& options, WorkerPool& pool, Progress* progress = nullptr);

}  // namespace opdiff
