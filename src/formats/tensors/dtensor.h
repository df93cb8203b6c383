#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "formats/tensors/chunks.h"
#include "formats/tensors/pickle.h"

namespace opdiff {

// What one rank saved of a DTensor or a ShardedTensor. It has the shape of the whole, and can be read only if the rank
// holds all of it. JoinRankFiles makes the whole from those of all ranks.
class RankShare final : public Tensor {
 public:
  struct Parts {
    std::vector<Chunk> chunks;
    uint64_t ranks = 1;             // The job had at least so many.
    std::string problem;            // If set, it says why the chunks cannot be told, and what to do.
    std::optional<int64_t> writer;  // This rank of the job saved them, if the mesh tells.
  };

  RankShare(DType dtype, Shape shape, std::string file, Parts parts);

  const Parts& parts() const { return parts_; }
  Access access() const override;
  void Read(uint64_t first, size_t count, std::byte* out) const override;

 private:
  const Tensor* Whole() const;

  std::string file_;
  Parts parts_;
};

// Finds where the local tensors of one pickle lie in their wholes.
class ShareReader {
 public:
  // `rebuild` gives the tensor that a value stands for, or null if it is none that can be read.
  ShareReader(const Pickle& pickle, std::function<TensorPtr(const PickleValue&)> rebuild);

  // Null unless `call` makes a DTensor or a ShardedTensor of a known dtype.
  TensorPtr Read(const PickleValue& call);

 private:
  struct Stretch {
    int64_t start = 0;
    int64_t size = 0;
  };
  using Indices = std::vector<Stretch>;

  RankShare::Parts ReadDTensor(const PickleValue& state, const Shape& shape);
  RankShare::Parts ReadShardedTensor(const PickleValue& state);
  TensorPtr ReadLocal(const PickleValue& value);
  Indices Select(const Indices& indices, int64_t splits, int64_t ranks, int64_t rank);
  std::vector<Chunk> Place(const TensorPtr& local, const std::vector<Indices>& held);
  void Charge(uint64_t steps);

  const std::string& file_;
  std::function<TensorPtr(const PickleValue&)> rebuild_;
  // Any number of tensors may share a placement that cuts each into many chunks.
  uint64_t allowance_;
};

// The call that makes the local tensor of a DTensor. For any other call, that itself.
const PickleValue& LocalTensorOf(const PickleValue& call);

}  // namespace opdiff
