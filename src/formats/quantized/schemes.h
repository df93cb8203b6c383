// Quantizers save one weight as several tensors, such as `qweight`, `qzeros` and `scales`. This puts those together.

#pragma once

#include <span>

#include "formats/tensors/tensor_file.h"

namespace opdiff {

// Replaces the parts of each quantized weight by one tensor, which has the name that the float model gives it. The
// files are the shards of one model, and `config` is its configuration, if it has one. Parts that fit no layout stay as
// they are, and the messages that are returned name them. Throws Error if a file cannot be read.
std::vector<std::string> JoinQuantizedParts(std::span<TensorFile* const> files, const Metadata& config);

}  // namespace opdiff
