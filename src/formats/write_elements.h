#pragma once

#include "base/output_file.h"
#include "tensor/tensor.h"

namespace opdiff {

// Appends the elements in C order, little-endian, holding one block at a time.
void WriteElements(const Tensor& tensor, OutputFile& out);

}  // namespace opdiff
