#pragma once

#include <string>
#include <string_view>

#include "run/run.h"

namespace opdiff {

// Goes by how its dtypes are spelled.
bool IsPyTorch(const Run& run);

// PyTorch's name for a MindSpore API: "Functional.dense" is "Functional.linear". Unknown names stay.
std::string PyTorchApi(std::string_view api);

// PyTorch's name for a MindSpore parameter or keyword: "gamma" is "weight". Unknown names stay.
std::string_view PyTorchSlot(std::string_view slot);

}  // namespace opdiff
