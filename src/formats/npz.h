#pragma once

#include "formats/tensor_file.h"
#include "formats/zip.h"

namespace opdiff {

// Each member KEY.npy is an array. Other files are skipped.
TensorFile ReadNpz(const ZipArchive& archive, Depth depth);

}  // namespace opdiff
