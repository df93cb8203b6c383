#pragma once

#include <string>
#include <vector>

#include "tensor/tensor.h"

namespace opdiff {

// A box of a larger tensor, as one rank saved it.
struct Chunk {
  Shape offsets;  // The indices of its first element in the whole.
  TensorPtr tensor;
  std::string file;  // What messages call the file that holds it.
};

// The tensor that the chunks make up. Chunks in the same place are replicas: all are read, and must have the same
// bytes. Where they have not, or where chunks leave a hole, overlap or do not fit, reading the result throws. So such a
// fault spoils this tensor alone. Its message starts with `name`. The shape must be valid.
TensorPtr JoinChunks(const std::string& name, DType dtype, const Shape& shape, const std::vector<Chunk>& chunks);

// A tensor of which only the type and the shape are known. Reading it throws Error with this message.
TensorPtr LostTensor(DType dtype, Shape shape, std::string message);
// That message, or nothing for any other tensor.
std::string_view WhyLost(const Tensor& tensor);

}  // namespace opdiff
