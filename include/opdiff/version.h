#pragma once

#include <string_view>

namespace opdiff {

// Such as "0.1.0".
std::string_view Version();

}  // namespace opdiff
