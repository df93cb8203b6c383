#include "port/tokens.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace opdiff::port {
namespace {

using Ids = std::vector<int64_t>;

Batch Row(const Ids& ids, const Ids& positions = {}) { return {1, std::ssize(ids), ids, positions}; }

// A negative id stands for padding.
Batch Padded(int64_t rows, const Ids& ids) {
  Batch batch{rows, std::ssize(ids) / rows, ids};
  for (const int64_t id : ids) batch.padded.push_back(id < 0);
  return batch;
}

Tokens Align(std::vector<Batch> target, std::vector<Batch> golden) {
  return AlignTokens({.sides = {std::move(target), std::move(golden)}});
}

std::vector<uint32_t> GoldenIndices(const Tokens& tokens) {
  std::vector<uint32_t> indices(tokens.size());
  std::ranges::transform(tokens.sides[kGolden].paired, indices.begin(), &Token::index);
  return indices;
}

TEST(Tokens, APackedRowPairsWithAPaddedBatch) {
  const Tokens tokens = Align({Row({5, 6, 7, 5, 9}, {0, 1, 2, 0, 1})}, {Padded(2, {-1, 5, 9, 5, 6, 7})});
  EXPECT_EQ(GoldenIndices(tokens), (std::vector<uint32_t>{3, 4, 5, 1, 2}));
  EXPECT_TRUE(tokens.forks.empty());
}

TEST(Tokens, AWrongPositionOrMaskStillPairs) {
  EXPECT_EQ(Align({Row({5, 6}, {0, 1}), Row({7}, {3})}, {Row({5, 6, 7})}).size(), 3);
  Batch masked = Row({5, 6, 7});
  masked.padded = {false, true, true};
  EXPECT_EQ(Align({masked}, {Row({5, 6, 7})}).size(), 3);
}

TEST(Tokens, AForkIsGeneratedOnlyInALaterPass) {
  const Tokens generated = Align({Row({5, 6}, {0, 1}), Row({8}, {2}), Row({9}, {3})}, {Row({5, 6, 7, 9})});
  ASSERT_EQ(generated.forks.size(), 1);
  EXPECT_TRUE(generated.forks[0].generated);
  EXPECT_EQ(generated.size(), 2);
  EXPECT_FALSE(Align({Row({5, 8, 7})}, {Row({5, 6, 7})}).forks.at(0).generated);
}

TEST(Tokens, TokensThatOneSideLacksAreListed) {
  EXPECT_EQ(Align({Row({5, 6, 7, 8})}, {Row({5, 6})}).sides[kTarget].unpaired.size(), 2);
  EXPECT_EQ(Align({Row({5, 6})}, {Row({5, 6}), Row({8, 9})}).sides[kGolden].unpaired.size(), 2);
}

// Texts of a small vocabulary are served in random chunks, several to a pass, and every token must find its own.
TEST(Tokens, AnyScheduleOfChunksPairsWithWholeTexts) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    std::vector<Batch> whole;
    for (int64_t text = 0; text < 3; ++text) {
      Ids ids(2 + random() % 8);
      for (int64_t& id : ids) id = 1 + static_cast<int64_t>(random() % 1000);
      whole.push_back(Row(ids));
    }
    std::vector<Batch> served;
    std::vector<std::pair<uint32_t, uint32_t>> truth;
    for (std::array<uint32_t, 3> done{}; std::ssize(truth) < whole[0].length + whole[1].length + whole[2].length;) {
      Ids ids;
      Ids positions;
      for (uint32_t text = 0; text < 3; ++text) {
        for (size_t count = random() % 4; count > 0 && done[text] < whole[text].length; --count, ++done[text]) {
          ids.push_back(whole[text].ids[done[text]]);
          positions.push_back(done[text]);
          truth.emplace_back(text, done[text]);
        }
      }
      if (!ids.empty()) served.push_back(Row(ids, positions));
    }
    const Tokens tokens = Align(served, whole);
    std::vector<std::pair<uint32_t, uint32_t>> found;
    for (const Token& token : tokens.sides[kGolden].paired) found.emplace_back(token.pass, token.index);
    ASSERT_EQ(found, truth) << seed;
  }
}

}  // namespace
}  // namespace opdiff::port
