#pragma once

#include <functional>

#include "base/output_file.h"
#include "tensor/tensor.h"

namespace opdiff {

// Appends the elements in C order, little-endian, holding one block at a time.
void WriteElements(const Tensor& tensor, OutputFile& out);
void WriteElements(const Tensor& tensor, const std::function<void(std::string_view)>& write);

}  // namespace opdiff
