// llama.cpp's files: "GGUF", a version, typed keys, a list of tensors, and then their data from an aligned offset.

#pragma once

#include <string_view>

#include "formats/tensors/tensor_file.h"

namespace opdiff::gguf {

inline constexpr std::string_view kMagic = "GGUF";

// Of one file, which may be one part of a split model. Its metadata has the keys that hold no long list. Throws Error.
TensorFile Read(const std::shared_ptr<const ByteSource>& source);

}  // namespace opdiff::gguf
