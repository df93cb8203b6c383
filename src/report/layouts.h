#pragma once

#include <string>
#include <vector>

#include "formats/text/json_text.h"
#include "run/sharding.h"

namespace opdiff {

// For each side that was joined, a line with its widths and counts, and then its notes.
std::vector<std::string> LayoutLines(const std::vector<RankLayout>& layouts);

// One object of `layouts` in summary.json.
Json LayoutJson(const RankLayout& layout);

}  // namespace opdiff
