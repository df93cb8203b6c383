#pragma once

#include <span>
#include <string>
#include <vector>

namespace opdiff {

// Puts an empty word after a --ray that no address follows, so that it takes no path for one. An address is "auto",
// HOST:PORT or ray://HOST, and names no file.
std::vector<std::string> WithRayAddress(std::span<const std::string> words);

}  // namespace opdiff
