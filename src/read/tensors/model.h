#pragma once

#include <span>

#include "formats/tensors/tensor_file.h"

namespace opdiff {

// What the files of one model say together.
struct SavedModel {
  Metadata metadata;
  std::vector<std::string> gaps;
  std::vector<std::string> warnings;
};

// `place` is their folder, or the only file. It reads the configuration there, and decodes the quantized weights in
// `files`.
SavedModel ReadModel(const Path& place, std::span<TensorFile* const> files);

}  // namespace opdiff
