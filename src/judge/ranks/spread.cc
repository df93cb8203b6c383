#include "judge/ranks/spread.h"

#include <algorithm>

namespace opdiff {

void SortRanks(std::vector<int64_t>& ranks) {
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
}

std::vector<int64_t> RanksOf(const Finding& finding) {
  std::vector<int64_t> ranks;
  if (finding.run.rank) ranks.push_back(*finding.run.rank);
  for (const Place& place : finding.places) {
    if (place.run.rank) ranks.push_back(*place.run.rank);
  }
  SortRanks(ranks);
  return ranks;
}

void AddSpread(const Spread& more, std::vector<Spread>& spread) {
  const auto same = std::ranges::find_if(
      spread, [&](const Spread& known) { return known.step == more.step && known.through == more.through; });
  if (same == spread.end()) return spread.push_back(more);
  same->ranks.insert(same->ranks.end(), more.ranks.begin(), more.ranks.end());
}

}  // namespace opdiff
