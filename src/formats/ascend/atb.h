#pragma once

#include <memory>
#include <string_view>

#include "base/bytes.h"
#include "tensor/tensor.h"

namespace opdiff::ascend {

inline constexpr std::string_view kAtbMagic = "$Version=";

// The tensor of a .bin file that ATB dumped, as it is stored. Where the file only points to another of its dump, that
// one is read, so the source's name must be its path. Throws Error.
TensorPtr ReadAtbTensor(const std::shared_ptr<const ByteSource>& source);

}  // namespace opdiff::ascend
