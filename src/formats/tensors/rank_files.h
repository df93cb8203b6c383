#pragma once

#include <string>
#include <vector>

#include "formats/tensors/tensor_file.h"

namespace opdiff {

// One rank's torch.save of a state dict with DTensors, as FSDP2 and verl write it.
struct RankFile {
  int64_t rank = 0;
  std::string name;  // What messages call it.
  TensorFile content;
};

// Returns how many ranks the job had at least, by the file's distributed tensors, or nothing if it has none.
std::optional<uint64_t> RanksBehind(const TensorFile& content);

// Returns the state dict with whole tensors. Plain tensors are replicas, as in JoinChunks. Python's numbers and texts
// are given once if all ranks agree, and else for each, as "rank1.loss". Messages start with `origin`. Throws Error if
// files have exchanged their names.
TensorFile JoinRankFiles(const std::string& origin, const std::vector<RankFile>& files);

}  // namespace opdiff
