// A recording may leave its weights in the checkpoint that they were loaded from. Each such value names a file of the
// checkpoint, a key and a hash. The hash is that of the weight as the model held it, which may be in a wider type.

#pragma once

#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/file.h"
#include "read/recording/content_hash.h"

namespace opdiff {

class Checkpoint {
 public:
  struct Weight {
    std::string file;  // Its name, without the folder.
    std::string key;
    TensorPtr tensor;
  };

  // `path` is a safetensors file, or a folder of them. Throws Error if it is neither, or a header cannot be read.
  explicit Checkpoint(const Path& path);

  // The weight with these elements, whatever its name or shape; or null. `hash` is theirs. Not thread-safe.
  const Weight* Find(DType dtype, std::span<const std::byte> bytes, const ContentHash& hash);

 private:
  // Indices of weights, by a hash of their size and first elements.
  using ByStart = std::unordered_multimap<uint64_t, size_t>;
  const ByStart& StartsAs(DType dtype);

  std::vector<Weight> weights_;
  std::map<DType, ByStart> starts_;
};

// Whether a recording may refer to a file of this name. It cannot lead out of the checkpoint's folder.
bool IsCheckpointFile(std::string_view name);

// The tensors of one such file, by key. Reading one throws if the file has changed since. Throws Error.
std::map<std::string, TensorPtr, std::less<>> ReadCheckpointFile(const Path& file);

// The tensor in that type, or null unless this is its own type or a float32 or float64 that holds it exactly.
TensorPtr LoadedAs(const TensorPtr& tensor, DType dtype);

}  // namespace opdiff
