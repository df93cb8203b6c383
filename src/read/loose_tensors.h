#pragma once

#include <functional>
#include <string>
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

// A tensor, or without `open` any other value that stands in a tensor's place.
struct LooseValue {
  std::string name;
  std::string dtype_name;
  Shape shape;
  std::function<TensorPtr()> open;  // Thread-safe. Throws Error.
  std::string text;                 // Of any other value, as Python would print it.
  std::string file;
};

// The run of a file that would hold these values, of which there is at least one. Unless they are known to be a
// `checkpoint`, their names decide whether they are one.
Run MakeLooseRun(std::string origin, std::vector<LooseValue> values, bool checkpoint);

}  // namespace opdiff
