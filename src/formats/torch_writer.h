#pragma once

#include "base/file.h"
#include "tensor/tensor.h"

namespace opdiff {

// Writes what torch.save would for the bare tensor, block by block. PyTorch has no hifloat8: widen that first.
void WriteTorchFile(const Tensor& tensor, const Path& path);

}  // namespace opdiff
