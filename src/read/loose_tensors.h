#pragma once

#include <vector>

#include "base/file.h"
#include "base/worker_pool.h"
#include "run/run.h"

namespace opdiff {

// The tensor files in a folder and below it, in natural order. Of a checkpoint's folder, only the weights.
std::vector<Path> FindTensorFiles(const Path& folder);

// One operator with one output for each tensor of a file, or of a folder of files. A tensor is named by its key; in
// a folder that is no checkpoint, by its file's stem first. A file with one bare tensor names it "tensor".
Run ReadLooseTensors(const Path& path, WorkerPool& pool);

}  // namespace opdiff
