#pragma once

#include <string_view>

#include "base/text.h"

namespace opdiff {

// A saved tensor has no role, so only its name can tell that it is a weight.
inline bool NamesWeight(std::string_view name) { return Contains(name, "weight") || Contains(name, "bias"); }

}  // namespace opdiff
