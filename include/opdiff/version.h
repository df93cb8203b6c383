#pragma once

#include <string_view>

namespace opdiff {

// Such as "0.1.0".
__attribute__((visibility("default"))) std::string_view Version();

}  // namespace opdiff
