#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/file.h"
#include "read/distributed/file_sets.h"

namespace opdiff {

// What each file in a folder of tensors, and below it, is to the run.
struct TensorFolder {
  struct Member {
    Path path;
    std::string prefix;          // Goes before its keys: the subfolder for weights, else the path without its suffix.
    bool weights = false;        // It is a model's weight file, or one of its shards.
    size_t index = SIZE_MAX;     // Into `indices`, if one names it.
    std::optional<FileSet> set;  // If several ranks' files hold it. `path` is the first of them.
  };
  // A *.index.json, which says which shard holds each weight.
  struct Index {
    Path path;
    std::map<std::string, Path> file_by_key;
  };

  Path root;
  bool checkpoint = false;      // It has weights at its top.
  std::vector<Member> members;  // In natural order.
  std::vector<Index> indices;
  std::vector<Path> others;           // No tensor files, though their names do not rule out results.
  std::vector<std::string> left_out;  // Earlier or other copies of the weights, which nothing would load.
  std::vector<std::string> gaps;
};

// An index stands for the files that it names, and one part of a split GGUF file for all.
bool StandsForSeveralFiles(const Path& path);

// For a folder, or for such a file. Throws Error if an index is damaged.
TensorFolder ListTensorFolder(const Path& path);

}  // namespace opdiff
