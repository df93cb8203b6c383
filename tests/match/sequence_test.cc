#include "match/sequence.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace opdiff {
namespace {

// The textbook recurrence, over the whole table.
double BestSum(size_t rows, size_t columns, const SequenceScores& scores) {
  std::vector best(rows + 1, std::vector<double>(columns + 1));
  for (size_t i = 0; i < rows; ++i) {
    for (size_t j = 0; j < columns; ++j)
      best[i + 1][j + 1] = std::max({best[i][j + 1], best[i + 1][j], best[i][j] + scores.likeness(i, j)});
  }
  return best[rows][columns];
}

TEST(AlignSequences, ShortSequencesGetTheBestSumInOrder) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const size_t rows = random() % 25;
    const size_t columns = random() % 25;
    std::vector<float> table(rows * columns);
    for (float& likeness : table) likeness = random() % 3 == 0 ? static_cast<float>(1 + random() % 8) : 0;
    const SequenceScores scores{[&](size_t i, size_t j) { return table.at(i * columns + j); },
                                [&](size_t i, size_t j) { return table.at(i * columns + j) > 6; }};
    double sum = 0;
    std::pair<size_t, size_t> next;
    for (const auto& [i, j] : AlignSequences(rows, columns, scores)) {
      EXPECT_TRUE(i >= next.first && j >= next.second && scores.likeness(i, j) > 0);
      sum += scores.likeness(i, j);
      next = {i + 1, j + 1};
    }
    EXPECT_EQ(sum, BestSum(rows, columns, scores));
  }
}

// The target has 40 extra items after every 2,000. Returns how often a likeness was asked for.
size_t AlignWithInsertions(size_t blocks) {
  constexpr size_t kShared = 2000;
  constexpr size_t kBlock = kShared + 40;
  const auto same = [](size_t i, size_t j) { return i % kBlock < kShared && i / kBlock * kShared + i % kBlock == j; };
  size_t calls = 0;
  const auto likeness = [&](size_t i, size_t j) {
    ++calls;
    return same(i, j) ? 1.0F : i % 4 == j % 4 ? 0.25F : 0.0F;
  };
  const auto pairs = AlignSequences(blocks * kBlock, blocks * kShared, {likeness, same});
  EXPECT_EQ(pairs.size(), blocks * kShared);
  EXPECT_TRUE(std::ranges::all_of(pairs, [&](const auto& pair) { return same(pair.first, pair.second); }));
  return calls;
}

TEST(AlignSequences, WorkGrowsLinearlyWithLongSequences) {
  EXPECT_LT(AlignWithInsertions(80), 10 * AlignWithInsertions(10));
}

}  // namespace
}  // namespace opdiff
