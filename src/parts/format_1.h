#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "parts/frames.h"

namespace opdiff {

// Rewrites a head, a page or a record of format 1 as format 2 has it. Rows are the same in both. It gives nothing
// unless `bytes` are just one such struct, whose new form takes at most `allowance_bytes`.
std::optional<std::string> FromFormat1(FrameKind kind, std::string_view bytes, uint64_t allowance_bytes);

}  // namespace opdiff
