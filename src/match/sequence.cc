#include "match/sequence.h"

#include <algorithm>
#include <cstdint>

namespace opdiff {
namespace {

using Pairs = std::vector<std::pair<size_t, size_t>>;

constexpr size_t kNarrowestWindow = 64;
constexpr size_t kWidestWindow = 4096;
constexpr size_t kSolvedWhole = 512 * 512;

// The best pairing of [target, target + rows) with [golden, golden + columns). Ties pair as early as they can.
Pairs Solve(size_t target, size_t rows, size_t golden, size_t columns, const SequenceScores& scores) {
  enum Move : uint8_t { kPair, kSkipTarget, kSkipGolden };
  std::vector<Move> moves(rows * columns);
  std::vector<double> below(columns + 1);
  std::vector<double> row(columns + 1);
  for (size_t i = rows; i-- > 0; row.swap(below)) {
    for (size_t j = columns; j-- > 0;) {
      const float likeness = scores.likeness(target + i, golden + j);
      const double skipped = std::max(below[j], row[j + 1]);
      const bool pairs = likeness > 0 && below[j + 1] + likeness >= skipped;
      moves[i * columns + j] = pairs ? kPair : below[j] >= row[j + 1] ? kSkipTarget : kSkipGolden;
      row[j] = pairs ? below[j + 1] + likeness : skipped;
    }
  }
  Pairs pairs;
  for (size_t i = 0, j = 0; i < rows && j < columns;) {
    const Move move = moves[i * columns + j];
    if (move == kPair) pairs.emplace_back(target + i, golden + j);
    i += move != kSkipGolden ? 1 : 0;
    j += move != kSkipTarget ? 1 : 0;
  }
  return pairs;
}

class Slider {
 public:
  Slider(size_t target_count, size_t golden_count, const SequenceScores& scores)
      : target_count_(target_count),
        golden_count_(golden_count),
        scores_(scores),
        spare_cells_(2 * kWidestWindow * kWidestWindow + 50 * (target_count + golden_count)) {}

  Pairs Run() && {
    while (target_ < target_count_ && golden_ < golden_count_) {
      if ((target_count_ - target_) * (golden_count_ - golden_) <= kSolvedWhole) {
        Commit(kSolvedWhole);
      } else if (scores_.evident(target_, golden_)) {
        pairs_.emplace_back(target_++, golden_++);
      } else {
        Commit(kNarrowestWindow);
      }
    }
    return std::move(pairs_);
  }

 private:
  // Solves a window and keeps its first half, which what lies beyond the window is least likely to change.
  void Commit(size_t width) {
    const size_t rows = std::min(width, target_count_ - target_);
    const size_t columns = std::min(width, golden_count_ - golden_);
    const bool is_last = target_ + rows == target_count_ && golden_ + columns == golden_count_;
    const Pairs found = Solve(target_, rows, golden_, columns, scores_);
    const auto evident = static_cast<size_t>(std::count_if(
        found.begin(), found.end(), [&](const auto& pair) { return scores_.evident(pair.first, pair.second); }));
    const size_t wider_cells = 16 * width * width;
    if (!is_last && 4 * evident < std::min(rows, columns) && width < kWidestWindow && spare_cells_ >= wider_cells) {
      spare_cells_ -= wider_cells;
      return Commit(4 * width);
    }
    const size_t end = target_ + golden_ + width;
    const size_t kept = pairs_.size();
    for (const auto& pair : found) {
      if (!is_last && pairs_.size() > kept && pair.first + pair.second >= end) break;
      pairs_.push_back(pair);
    }
    const bool stuck = is_last || found.empty();
    target_ = stuck ? target_ + rows : pairs_.back().first + 1;
    golden_ = stuck ? golden_ + columns : pairs_.back().second + 1;
  }

  const size_t target_count_;
  const size_t golden_count_;
  const SequenceScores& scores_;
  size_t spare_cells_;  // For widening, which cannot help where all values differ.
  size_t target_ = 0;
  size_t golden_ = 0;
  Pairs pairs_;
};

}  // namespace

Pairs AlignSequences(size_t target_count, size_t golden_count, const SequenceScores& scores) {
  return Slider(target_count, golden_count, scores).Run();
}

}  // namespace opdiff
