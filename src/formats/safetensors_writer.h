#pragma once

#include <vector>

#include "base/file.h"
#include "formats/tensor_file.h"

namespace opdiff {

// Writes the tensors under their keys, block by block. Throws Error, leaving no file, if a key repeats or the format
// lacks a dtype (complex32, complex128).
void WriteSafetensors(const std::vector<NamedTensor>& tensors, const Path& path);

}  // namespace opdiff
