#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/worker_pool.h"
#include "read/framework_dump.h"
#include "run/run.h"

namespace opdiff {

enum class SourceKind : uint8_t {
  kFrameworkDump,
  kTensorFile,
  kTensorFolder,
  kHdf5Dump,       // Of torch_npu's dumper.
  kAscendDump,     // A device's operator dumps: a tree, a folder or one file.
  kAscendOutputs,  // The .pb or .quant files of the model that it was built from.
  kInMemory,       // Tensors that a calling program holds.
};

// Where one run lies. Nothing of it has been read.
struct RunPlace {
  RunId id;
  Path path;                // It may be missing: reading then says so.
  std::vector<Path> parts;  // The folders that hold it, where a graph's dumps are spread over several.
};

// What a path on the command line holds.
struct Source {
  Path path;
  SourceKind kind = SourceKind::kFrameworkDump;
  std::vector<RunPlace> runs;  // By step, then rank. Never empty.
  bool lists_steps = false;    // False if the path itself chooses the step.
  bool lists_ranks = false;
  std::vector<std::string> warnings;
  std::vector<std::string> gaps;
  std::function<Run()> in_memory;  // Makes the one run of SourceKind::kInMemory.

  bool IsAscend() const { return kind == SourceKind::kAscendDump || kind == SourceKind::kAscendOutputs; }
};

// Recognises a path by its content. Throws Error if it is nothing that we read.
Source FindRuns(const Path& path);

// The folders "graph" and "pynative", where a MindSpore run that mixes the two modes keeps its steps.
std::vector<Path> FindModeFolders(const Path& root);

// The files that may hold the tensors of its runs.
std::vector<Path> ListTensorFiles(const Source& source);

// Throws Error if nothing of the run can be read. Not for Ascend dumps, whose two sides are read together.
Run ReadRun(const Source& source, const RunPlace& place, const ReadOptions& options, WorkerPool& pool,
            Progress* progress = nullptr);

}  // namespace opdiff
