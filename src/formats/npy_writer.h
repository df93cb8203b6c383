#pragma once

#include "base/file.h"
#include "tensor/tensor.h"

namespace opdiff {

// Writes the tensor in C order, block by block. Returns the dtype written: those that NumPy lacks widen exactly to
// float32 or complex64.
DType WriteNpy(const Tensor& tensor, const Path& path);

}  // namespace opdiff
