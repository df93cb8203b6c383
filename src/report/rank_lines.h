#pragma once

#include <string>
#include <vector>

#include "report/evidence_lines.h"

// What is said of a finding's other ranks.
namespace opdiff {

// "rank 3", or "ranks 0, 2-7". They must be sorted.
std::string RanksText(const std::vector<int64_t>& ranks);

void AddRankLines(const Finding& finding, std::vector<EvidenceLine>& lines);

}  // namespace opdiff
