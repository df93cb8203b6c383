#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "base/worker_pool.h"
#include "formats/tensors/tensor_file.h"

namespace opdiff {

// Files in one folder that the ranks of a job wrote, and that together hold one state dict.
struct FileSet {
  enum class Kind : uint8_t {
    kDistributedCheckpoint,  // .metadata, or __RANK.metadata for each rank, and .distcp files.
    kRankFiles,              // Such as model_world_size_2_rank_0.pt, with DTensors.
    kUnconsolidated,         // The safetensors files of HuggingFaceStorageWriter's ranks, which are refused.
  };

  Kind kind;
  std::string name;         // What it would be called as one file, without a suffix: "model" or "optim".
  bool weights = false;     // It is the model, rather than an optimizer's state.
  std::vector<Path> files;  // Never empty. Metadata comes first.
};

// Finds the sets among the `files` of a folder, and takes their files out of those.
std::vector<FileSet> TakeFileSets(const Path& folder, std::vector<Path>& files);

// Whether the folder has a set of the kind kUnconsolidated, and nothing else.
bool HoldsUnconsolidatedParts(const Path& folder);

// Throws Error if a rank's file is missing or damaged. The tensors of a distributed checkpoint are known without its
// data files, so there only those that need such a file throw, when they are read.
TensorFile ReadFileSet(const FileSet& set, Depth depth, WorkerPool& pool);

}  // namespace opdiff
