#pragma once

#include "base/file.h"
#include "base/worker_pool.h"
#include "formats/tensors/tensor_file.h"
#include "run/run.h"

namespace opdiff {

// One operator with one output for each tensor of a file, or of a folder of files. A tensor is named by its key, after
// its file's TensorFolder::Member::prefix. A file with one bare tensor names it "tensor". With Depth::kTensors, a
// checkpoint is its weights alone, and files of other kinds get only a warning.
Run ReadLooseTensors(const Path& path, Depth depth, WorkerPool& pool);

}  // namespace opdiff
