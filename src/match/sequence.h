#pragma once

#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

namespace opdiff {

struct SequenceScores {
  std::function<float(size_t, size_t)> likeness;  // 0 where two items cannot pair.
  std::function<bool(size_t, size_t)> evident;    // Where they pair beyond doubt.
};

// Pairs items of two sequences, keeping both orders, for the greatest sum of likeness. Short sequences get the best
// answer. Long ones are solved in a sliding window, which widens where little is evident, in time linear in their
// length.
std::vector<std::pair<size_t, size_t>> AlignSequences(size_t target_count, size_t golden_count,
                                                      const SequenceScores& scores);

}  // namespace opdiff
