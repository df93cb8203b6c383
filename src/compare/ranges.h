#pragma once

#include <string_view>

#include "compare/plan.h"

namespace opdiff {

// Reads a list such as "0,2-5". Throws Error, to which the caller adds the flag.
Ranges ParseRanges(std::string_view text);

}  // namespace opdiff
