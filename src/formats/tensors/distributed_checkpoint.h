#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/worker_pool.h"
#include "formats/tensors/tensor_file.h"

namespace opdiff {

// What torch.distributed.checkpoint.save writes. A pickle, .metadata, lists each tensor's chunks, and says in which
// range of which __RANK_N.distcp each lies. Such a range is a whole torch.save of the chunk or, for any other object,
// of that. With the safetensors format, one safetensors file ends each .distcp, and has all of its chunks. Ranks that
// save without collectives write a __RANK.metadata each.
struct DistributedCheckpoint {
  std::string origin;  // What messages call it.
  std::vector<std::shared_ptr<const ByteSource>> metadata;
  // Calls `use` with the data file of this name, which may be kept. Thread-safe. Throws Error.
  std::function<void(const std::string& name, const std::function<void(const ByteRange&)>& use)> open;
};

// Reads the headers of all chunks. A missing or damaged data file spoils only what has a part in it, as in JoinChunks.
// Throws Error if the metadata is damaged, or if the chunks are compressed.
TensorFile ReadDistributedCheckpoint(const DistributedCheckpoint& checkpoint, Depth depth, WorkerPool& pool);

}  // namespace opdiff
